//! Batches in a temporary file, to be read back by host and kind.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use foldhash::HashMap;
use tracebus_plugin_api::{Batch, Catalog, KindId, Result, TrackId};
use zstd::bulk::Compressor;

#[derive(Clone, Copy)]
pub struct Place {
    offset: u64,
    stored_bytes: usize,
    kind: KindId,
    words: usize,
    text_bytes: usize,
}

pub struct Spool {
    file: File,
    length: u64,
    compressor: Compressor<'static>,
    places: HashMap<(TrackId, KindId), Vec<Place>>,
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Self> {
        let (file, compressor) = (tempfile::tempfile_in(folder)?, Compressor::new(-1)?);
        Ok(Spool { file, length: 0, compressor, places: HashMap::default() })
    }

    pub fn add(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        let mut by_host = indexmap::IndexMap::<_, Vec<u8>, foldhash::fast::RandomState>::default();
        let rows: Vec<_> = batch.words.chunks_exact(batch.stride).collect();
        for of_track in rows.chunk_by(|a, b| a[Batch::TRACK] == b[Batch::TRACK]) {
            let bytes = by_host.entry(catalog.root_of(TrackId(of_track[0][Batch::TRACK] as u32))).or_default();
            of_track.iter().for_each(|row| bytes.extend(row.iter().flat_map(|word| word.to_le_bytes())));
        }
        for (host, mut bytes) in by_host {
            let words = bytes.len() / size_of::<u64>();
            bytes.extend_from_slice(batch.text.as_bytes());
            let stored = self.compressor.compress(&bytes)?;
            self.file.write_all(&stored)?;
            let (kind, text_bytes) = (batch.kind, batch.text.len());
            let place = Place { offset: self.length, stored_bytes: stored.len(), kind, words, text_bytes };
            self.places.entry((host, kind)).or_default().push(place);
            self.length += stored.len() as u64;
        }
        Ok(())
    }

    pub fn places(&self, host: TrackId, kinds: &[KindId]) -> Vec<Place> {
        kinds.iter().filter_map(|&kind| self.places.get(&(host, kind))).flatten().copied().collect()
    }

    pub fn read(&self, catalog: &Catalog, place: Place) -> Result<Batch> {
        let (mut stored, word_bytes) = (vec![0; place.stored_bytes], place.words * size_of::<u64>());
        self.file.read_exact_at(&mut stored, place.offset)?;
        let mut bytes = zstd::bulk::decompress(&stored, word_bytes + place.text_bytes)?;
        let text = String::from_utf8(bytes.split_off(word_bytes))?;
        let words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Ok(Batch { words, text, ..Batch::new(place.kind, catalog.kind(place.kind)) })
    }
}
