// Runs networks on Arm NN's reference back end. Each argument is KEY=VALUE:
//   profiling  off, on, counters (without the timeline), or the name of a capture file
//   networks   a letter for each, run on a thread of its own: r (input, Rsqrt, output) or b (two branches)
//   count      inferences of each network
//   pause_us   the sleep after each
//   signal     sent to the recorder before the inferences; SIGCONT follows a SIGSTOP after them
//   times      if set, each inference prints its tid, and CLOCK_BOOTTIME before and after
#include <armnn/ArmNN.hpp>

#include <csignal>
#include <cstdio>
#include <map>
#include <thread>
#include <unistd.h>

using namespace armnn;

static std::map<std::string, std::string> settings = {
    {"profiling", "on"}, {"networks", "r"}, {"count", "1"}, {"pause_us", "2000"}, {"signal", "0"}};

static long long now_ns() {
    timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static NetworkId load(IRuntime &runtime, char shape) {
    INetworkPtr network = INetwork::Create();
    auto join = [&](IConnectableLayer *from, IConnectableLayer *to, unsigned slot = 0) {
        from->GetOutputSlot(0).SetTensorInfo(TensorInfo({1, shape == 'r' ? 4u : 4096u}, DataType::Float32));
        from->GetOutputSlot(0).Connect(to->GetInputSlot(slot));
        return to;
    };
    auto input = network->AddInputLayer(0, "input");
    auto last = join(input, network->AddElementwiseUnaryLayer(ElementwiseUnaryDescriptor(UnaryOperation::Rsqrt), "Rsqrt"));
    if (shape == 'b') {
        auto unnamed = join(input, network->AddActivationLayer(ActivationDescriptor()));
        last = join(unnamed, join(last, network->AddAdditionLayer("add")), 1);
    }
    join(last, network->AddOutputLayer(0, "output"));
    NetworkId id;
    if (runtime.LoadNetwork(id, Optimize(*network, {Compute::CpuRef}, runtime.GetDeviceSpec())) != Status::Success) abort();
    return id;
}

static void infer(IRuntime *runtime, NetworkId id) {
    std::vector<float> input(4096, 4), output(4096);
    InputTensors inputs{{0, ConstTensor(runtime->GetInputTensorInfo(id, 0), input.data())}};
    OutputTensors outputs{{0, Tensor(runtime->GetOutputTensorInfo(id, 0), output.data())}};
    for (int left = std::stoi(settings.at("count")); left > 0; left--) {
        long long before_ns = now_ns();
        if (runtime->EnqueueWorkload(id, inputs, outputs) != Status::Success || output[0] < 0.5f) abort();
        if (settings.count("times")) printf("%d %lld %lld\n", gettid(), before_ns, now_ns());
        usleep(std::stoi(settings.at("pause_us")));
    }
}

int main(int count, char **arguments) {
    for (std::string argument : std::vector<std::string>(arguments + 1, arguments + count))
        settings[argument.substr(0, argument.find('='))] = argument.substr(argument.find('=') + 1);
    IRuntime::CreationOptions options;
    auto &profiling = options.m_ProfilingOptions;
    std::string mode = settings["profiling"];
    profiling.m_EnableProfiling = mode != "off";
    profiling.m_TimelineEnabled = mode != "off" && mode != "counters";
    profiling.m_FileOnly = profiling.m_TimelineEnabled && mode != "on";
    if (profiling.m_FileOnly) profiling.m_OutgoingCaptureFile = mode;
    IRuntimePtr runtime = IRuntime::Create(options);

    std::vector<NetworkId> ids;
    for (char shape : settings["networks"]) ids.push_back(load(*runtime, shape));
    int signal = std::stoi(settings["signal"]), recorder = getppid();
    kill(recorder, signal);
    std::vector<std::thread> threads;
    for (NetworkId id : ids) threads.emplace_back(infer, runtime.get(), id);
    for (auto &thread : threads) thread.join();
    for (NetworkId id : ids) runtime->UnloadNetwork(id);
    runtime.reset();
    if (signal == SIGSTOP) kill(recorder, SIGCONT);
    fputs("all inferences ran\n", stderr);
}
