//! Panics through traced functions, with a destructor on the way.

use std::hint::black_box;

struct Guard;

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        println!("dropped");
    }
}

#[inline(never)]
fn fail(round: u32) {
    assert!(black_box(round) > 10);
}

#[inline(never)]
fn pass(round: u32) {
    let _guard = Guard;
    fail(round);
}

fn main() {
    for round in 0..3 {
        println!("{}", std::panic::catch_unwind(|| pass(round)).is_err());
    }
}
