//! Programs that were not written for these tests give the same output when they are recorded.

use std::process::Command;

use crate::harness::Scratch;
use crate::support::output_of;

/// Runs a shell script alone and under both profiles, and returns the names of the lock calls under `locks`.
fn assert_unchanged(script: &str) -> String {
    let alone = output_of(Command::new("sh").args(["-ec", script]).current_dir(Scratch::new().path("")));
    assert!(!alone.is_empty());
    let [_, names] = ["default", "locks"].map(|profile| {
        let scratch = Scratch::new();
        let run = scratch.record(&format!("--profile {profile} --format sqlite"), &["sh", "-ec", script]).complete();
        assert_eq!(run.stdout, alone);
        run.sqlite("SELECT group_concat(DISTINCT name) FROM regions").to_string()
    });
    names
}

#[test]
fn python_with_threads_and_multiprocessing() {
    let script = r#"cat > job.py <<END
import multiprocessing, queue, threading
def count(n):
    lock, total, done = threading.Lock(), [0], queue.Queue()
    def work():
        for _ in range(n):
            with lock:
                total[0] += 1
        done.put(1)
    for _ in range(4):
        threading.Thread(target=work).start()
    return sum(done.get() for _ in range(4)), total[0]
if __name__ == "__main__":
    for method in ["fork", "forkserver", "spawn"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(count(2000), pool.map(count, [1000, 2000, 3000]))
            pool.close()
            pool.join()
END
/usr/bin/python3 job.py"#;
    assert!(assert_unchanged(script).contains("sem_post"));
}

#[test]
fn xz_with_threads() {
    let names =
        assert_unchanged("seq 500000 | xz -T4 -1 --block-size=200000 | tee packed | cksum; xz -T4 -d < packed | cksum");
    assert!(names.contains("pthread_cond_signal"));
}

#[test]
fn git_packing_and_searching_on_threads() {
    let script = "export HOME=$PWD GIT_CONFIG_NOSYSTEM=1; git init -q repository; cd repository
        for n in $(seq 60); do seq $n 3000 > file$n; done; git add .; git write-tree
        git -c user.name=a -c user.email=a@example.org -c maintenance.auto=false commit -qm files; git -c pack.threads=4 repack -adfq
        git grep --threads=4 -c 29; git fsck --strict";
    assert!(assert_unchanged(script).contains("pthread_create"));
}

#[test]
#[ignore = "needs redis-server"]
fn redis_under_load() {
    let script = "redis-server --port 0 --unixsocket socket --io-threads 2 --appendonly yes >log & server=$!
        trap 'kill $server 2>/dev/null || true' EXIT
        until redis-cli -s socket ping 2>/dev/null | grep -q PONG; do kill -0 $server; sleep 0.05; done
        redis-benchmark -s socket -t incr,lpush -n 20000 -c 20 -P 8 -q >/dev/null
        redis-cli -s socket get counter:__rand_int__; redis-cli -s socket bgrewriteaof; redis-cli -s socket llen mylist
        redis-cli -s socket shutdown; wait $server";
    assert!(assert_unchanged(script).contains("pthread_mutex_lock"));
}
