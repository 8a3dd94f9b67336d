//! One Parquet file, written row by row. Every column may hold nulls.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use parquet::basic::{Compression, ConvertedType, Encoding, Repetition, Type as Physical, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Schema;
use tracebus_plugin_api::Result;

/// A row group ends at either.
const GROUP_ROWS: usize = 1 << 17;
const GROUP_TEXT_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Int,
    Uint,
    Float,
    Bool,
    Text,
}

/// The values of one column in the open row group. One of the lists is in use.
#[derive(Default)]
struct Values {
    /// 1 for a row with a value, 0 for a null.
    levels: Vec<i16>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    flags: Vec<bool>,
    texts: Vec<ByteArray>,
}

pub struct Table {
    writer: SerializedFileWriter<File>,
    columns: Vec<(Column, Values)>,
    /// The column that the next value goes to.
    next: usize,
    /// Those of the open row group, so that a name of a kilobyte is not copied for each row.
    texts: HashMap<Box<str>, ByteArray>,
    text_bytes: usize,
}

impl Table {
    pub fn create<'a>(path: &Path, columns: impl IntoIterator<Item = (&'a str, Column)>) -> Result<Self> {
        let (mut fields, mut values) = (Vec::new(), Vec::new());
        for (name, column) in columns {
            let (physical, converted) = match column {
                Column::Int => (Physical::INT64, ConvertedType::NONE),
                Column::Uint => (Physical::INT64, ConvertedType::UINT_64),
                Column::Float => (Physical::DOUBLE, ConvertedType::NONE),
                Column::Bool => (Physical::BOOLEAN, ConvertedType::NONE),
                Column::Text => (Physical::BYTE_ARRAY, ConvertedType::UTF8),
            };
            let field = Schema::primitive_type_builder(name, physical).with_converted_type(converted);
            fields.push(Arc::new(field.with_repetition(Repetition::OPTIONAL).build()?));
            values.push((column, Values::default()));
        }
        let schema = Schema::group_type_builder("tracebus").with_fields(fields).build()?;
        let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        // Times never repeat, and follow one another closely.
        for name in ["start_ns", "end_ns"] {
            properties = properties
                .set_column_dictionary_enabled(name.into(), false)
                .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
        }
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let writer = SerializedFileWriter::new(File::create_new(path)?, schema.into(), properties.build().into())?;
        Ok(Table { writer, columns: values, next: 0, texts: HashMap::default(), text_bytes: 0 })
    }

    fn put<T>(&mut self, value: Option<T>, list: impl FnOnce(&mut Values) -> &mut Vec<T>) -> &mut Self {
        let values = &mut self.columns[self.next].1;
        values.levels.push(value.is_some().into());
        list(values).extend(value);
        self.next += 1;
        self
    }

    /// For an unsigned column, the same bits.
    pub fn integer(&mut self, value: impl Into<Option<i64>>) -> &mut Self {
        self.put(value.into(), |values| &mut values.integers)
    }

    /// A number for a signed column, which stops at its largest.
    pub fn count(&mut self, value: impl Into<Option<u64>>) -> &mut Self {
        self.integer(value.into().map(|value| value.try_into().unwrap_or(i64::MAX)))
    }

    pub fn float(&mut self, value: Option<f64>) -> &mut Self {
        self.put(value, |values| &mut values.floats)
    }

    pub fn flag(&mut self, value: impl Into<Option<bool>>) -> &mut Self {
        self.put(value.into(), |values| &mut values.flags)
    }

    pub fn text<'a>(&mut self, value: impl Into<Option<&'a str>>) -> &mut Self {
        let shared = value.into().map(|text| {
            self.texts.get(text).cloned().unwrap_or_else(|| {
                self.text_bytes += text.len();
                self.texts.entry(text.into()).or_insert(text.into()).clone()
            })
        });
        self.put(shared, |values| &mut values.texts)
    }

    pub fn end_row(&mut self) -> Result<()> {
        self.next = 0;
        let is_full = self.columns[0].1.levels.len() == GROUP_ROWS || self.text_bytes >= GROUP_TEXT_BYTES;
        if is_full { self.end_group() } else { Ok(()) }
    }

    fn end_group(&mut self) -> Result<()> {
        let (mut group, mut columns) = (self.writer.next_row_group()?, self.columns.iter_mut());
        while let Some((mut writer, (column, values))) = group.next_column()?.zip(columns.next()) {
            let Values { levels, integers, floats, flags, texts } = std::mem::take(values);
            let levels = Some(&levels[..]);
            match column {
                Column::Int | Column::Uint => writer.typed::<Int64Type>().write_batch(&integers, levels, None)?,
                Column::Float => writer.typed::<DoubleType>().write_batch(&floats, levels, None)?,
                Column::Bool => writer.typed::<BoolType>().write_batch(&flags, levels, None)?,
                Column::Text => writer.typed::<ByteArrayType>().write_batch(&texts, levels, None)?,
            };
            writer.close()?;
        }
        group.close()?;
        self.texts.clear();
        self.text_bytes = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.columns[0].1.levels.is_empty() {
            self.end_group()?;
        }
        self.writer.close()?;
        Ok(())
    }
}
