//! rocprofv3's `pc_sampling_host_trap.csv` and `pc_sampling_stochastic.csv`.

use tracebus_plugin_api::kinds::Code;
use tracebus_plugin_api::{Input, Result};

use super::sheet::{Header, Row};
use crate::amd::pc_samples::{Sample, Snapshot, Writer};
use crate::sources::amd::Dispatches;
use crate::sources::import::{Damage, Import};

pub fn read(
    header: &Header,
    file: &dyn Input,
    (pid, dispatches): (i64, &Dispatches),
    import: &mut Import,
) -> Result<()> {
    let numbers = header.columns("Sample_Timestamp Dispatch_Id Correlation_Id Wave_Issued_Instruction Wave_Count");
    let [mask, instruction, comment, instruction_type, reason] =
        header.columns("Exec_Mask Instruction Instruction_Comment Instruction_Type Stall_Reason");
    let (mut writer, mut cut, mut untimed) = (Writer::new(import.sink), Damage::default(), Damage::default());
    let mut bad_mask = None;
    let visit = |row: &Row| {
        let [Some(time_ns), dispatch, correlation, issued, wave_count] = row.integers(numbers)? else {
            untimed.add(format_args!("line {}", row.line), "the row has no time", 1);
            return Ok(());
        };
        let [instruction, source] = [instruction, comment]
            .map(|column| Some(row.text(column)).filter(|text| !text.is_empty()).map(|text| import.sink.name(&text)));
        let [dispatch_id, correlation, wave_count] =
            [dispatch, correlation, wave_count].map(|it| it.map(i64::unsigned_abs));
        // All 64 bits are in use, so a spreadsheet rounds it.
        let exec_mask = row.formatted_integer(mask).map_err(|error| _ = bad_mask.get_or_insert(error));
        let sample = Sample {
            code: Code { instruction, source, ..Code::default() },
            dispatch: dispatch_id,
            correlation: [correlation, None],
            exec_mask: exec_mask.unwrap_or_default(),
            snapshot: issued
                .map(|issued| Snapshot::named(issued != 0, &row.text(instruction_type), &row.text(reason), wave_count)),
            ..Sample::default()
        };
        let event = dispatches.sample(import, dispatch, pid, time_ns);
        writer.write(import.sink, event, &sample);
        Ok(())
    };
    header.rows(file, |line| cut.add(format_args!("line {line}"), "the row is cut short", 1), visit)?;
    [cut, untimed].into_iter().for_each(|damage| damage.report(file.path(), import.sink));
    if let Some(error) = bad_mask {
        import.sink.gap(format!("{}: samples lack their mask: {error}", file.path().display()), 0, None);
    }
    Ok(())
}
