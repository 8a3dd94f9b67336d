//! Real programs, with every patchable function traced.

use super::*;
use crate::support::{TRACEBUS, repository};

/// The program prints the same alone, patched, rewritten, and rewritten but alone.
fn assert_same_output(command: &[&str], least_functions: usize) {
    let expected = untraced(command);
    assert!(expected.len() > 200, "{expected}");
    for mode in MODES {
        let scratch = Scratch::new();
        let run = mode.record(&scratch, Take::AtLeast(0), "--profile gpu --format none", command).complete();
        assert!(run.stdout == expected, "{mode:?}: {}", run.stdout);
        assert!(run.summary()["kinds"]["function"].as_u64() > Some(100_000), "{}", run.stderr);
        let note = regex_lite::Regex::new(r"(\d+) (of \d+|to trace)").unwrap();
        assert!(note.captures(&run.stderr).unwrap()[1].parse::<usize>().unwrap() > least_functions, "{}", run.stderr);
        if mode == Mode::Rewritten {
            let rewritten = scratch.path(Path::new(command[0]).file_name().unwrap().to_str().unwrap());
            assert!(untraced(&[&[rewritten.to_str().unwrap()], &command[1..]].concat()) == expected);
        }
    }
}

/// The usual, optimised build, whose symbols are in a separate debug file.
#[test]
#[ignore = "needs python3-dbg"]
fn cpython_gives_the_same_output() {
    let script = "
import _thread, math
done = _thread.allocate_lock()
def work():
    for n in range(-3, 40):
        try: print(n, math.factorial(n), math.sqrt(n) / n, sorted(str(7 ** n)))
        except (ValueError, ZeroDivisionError) as error: print(repr(error))
    done.release()
done.acquire()
_thread.start_new_thread(work, ())
done.acquire()";
    assert_same_output(&["/usr/bin/python3", "-I", "-S", "-c", script], 5_000);
}

/// Debian's build exports its tens of thousands of functions, for plugins.
#[test]
#[ignore = "slow"]
fn gcc_gives_the_same_output() {
    let (compiler, scratch) = (untraced(&["g++", "-print-prog-name=cc1plus"]), Scratch::new());
    scratch.write(
        "sum.cpp",
        "template <class T> T sum(const T *values, int count) { T all{}; while (count--) all += *values++; return all; }
         double mean(const double *values, int count) { if (!count) throw count; return sum(values, count) / count; }",
    );
    assert_same_output(
        &[compiler.trim(), "-quiet", "-O2", "-o", "-", scratch.path("sum.cpp").to_str().unwrap()],
        20_000,
    );
}

#[test]
#[ignore = "slow"]
fn tracebus_gives_the_same_output() {
    let profile = repository().join("configs/locks.toml");
    assert_same_output(&[TRACEBUS, "list", "schema", "--profile", profile.to_str().unwrap()], 5_000);
}
