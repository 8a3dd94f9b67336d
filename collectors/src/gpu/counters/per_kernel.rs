//! Counters of chosen launches, each a row of its kernel.

use tracebus_agent::protocol::{Record, in_kernel};
use tracebus_plugin_api::kinds::GPU_COUNTER;
use tracebus_plugin_api::{Collector, Event, Kind, KindId, Shape, Sink, Type, Value};

use crate::gpu::in_kernel::{Decoder, InKernel, Names, Subject};

const NOTE: &str = "kernels whose counters were read ran alone and may have been replayed, which changed their timing";

pub fn collector(sink: &mut Sink) -> Box<dyn Collector> {
    let kind = Kind::new(GPU_COUNTER, Shape::Row).field("value", Type::Float).field("kernel", Type::Name);
    InKernel::boxed(Counters(sink.kind_beyond_windows(kind)), Some(NOTE))
}

#[derive(Clone)]
struct Counters(KindId);

impl Decoder for Counters {
    fn decode(&mut self, record: Record, subject: Option<Subject>, names: &mut Names, sink: &mut Sink) {
        let (in_kernel::COUNTERS, Some(Subject { kernel: Some(kernel), time_ns, .. })) = (record.head.op, subject)
        else {
            return;
        };
        for &[name, value] in record.body.as_chunks().0 {
            let event = Event::at(kernel.queue, names.get(name as u32, sink), time_ns);
            sink.emit(self.0, event, &[Value::Float(f64::from_bits(value)), Value::Name(kernel.name)]);
        }
    }
}
