//! Four threads share three locks, and others are idle. One function of the two that take `ledger` is slow.

use std::sync::{Barrier, Mutex, RwLock, mpsc};
use std::thread::{scope, sleep};
use std::time::Duration;

#[derive(Default)]
struct Bank {
    busy: Mutex<u64>,
    ledger: Mutex<u64>,
    cache: RwLock<u64>,
}

impl Bank {
    fn refresh(&self) {
        let _guard = self.cache.write().unwrap();
        sleep(Duration::from_micros(100));
    }

    fn post(&self) {
        *self.ledger.lock().unwrap() += 1;
    }

    fn slow_audit(&self) {
        let _guard = self.ledger.lock().unwrap();
        sleep(Duration::from_millis(20));
    }
}

fn main() {
    let (bank, done, (sender, receiver)) = (&Bank::default(), &Barrier::new(7), mpsc::channel::<()>());
    scope(|threads| {
        threads.spawn(move || receiver.recv());
        (0..3).for_each(|_| _ = threads.spawn(|| done.wait()));
        for index in 0..4 {
            let sender = sender.clone();
            threads.spawn(move || {
                for _ in 0..20 {
                    (0..100).for_each(|_| *bank.busy.lock().unwrap() += 1);
                    bank.refresh();
                    if index == 0 { bank.slow_audit() } else { bank.post() }
                    sleep(Duration::from_millis(5));
                }
                done.wait();
                drop(sender);
            });
        }
        drop(sender);
    });
}
