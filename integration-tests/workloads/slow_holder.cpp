// Four threads share three mutexes on the heap, and a fifth is idle. One function of the two that take `ledger` is slow.
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

struct Bank {
    std::mutex busy, ledger, idle;
    std::shared_mutex cache;
    std::condition_variable closed;
    bool is_closed = false;
    long count = 0, entries = 0;

    void bump() { std::lock_guard guard(busy); count++; }
    void refresh() { std::unique_lock guard(cache); std::this_thread::sleep_for(100us); }
    void post() { std::lock_guard guard(ledger); entries++; }
    void slow_audit() { std::lock_guard guard(ledger); std::this_thread::sleep_for(20ms); }
};

int main() {
    auto bank = std::make_unique<Bank>();
    std::thread watchman([&] {
        std::unique_lock guard(bank->idle);
        bank->closed.wait(guard, [&] { return bank->is_closed; });
    });
    std::vector<std::thread> threads;
    for (int index = 0; index < 4; index++)
        threads.emplace_back([&, index] {
            for (int round = 0; round < 20; round++) {
                for (int i = 0; i < 100; i++) bank->bump();
                bank->refresh(), index ? bank->post() : bank->slow_audit(), std::this_thread::sleep_for(5ms);
            }
        });
    for (auto &thread : threads) thread.join();
    bank->idle.lock(), bank->is_closed = true, bank->idle.unlock();
    bank->closed.notify_all(), watchman.join();
}
