//! Writes small gfx9 thread traces, token by token.

/// Where code object 3 is loaded, and the offset of the kernel in it.
pub const LOADED: u64 = 0x7f12_3400_0000;
pub const ENTRY: u64 = 0x1000;

/// The unit, the SIMD and the slot. Instructions are traced on unit 1.
pub type Slot = [u64; 3];

pub struct Gfx9 {
    pub bytes: Vec<u8>,
    cycle: u64,
}

impl Gfx9 {
    /// Starts with the header, the code object and the kernel's entry.
    pub fn new(engine: u64) -> Self {
        let header = 0x11 | 5 << 13 | 0xf << 16 | 1 << 20 | engine << 26;
        let mut stream = Gfx9 { bytes: u64::to_le_bytes(header).into(), cycle: 0 };
        let loaded =
            [0x434f_5200, 0x204, LOADED & 0xffff_ffff, 0x304, LOADED >> 32, 0x104, 0x2000, 0x404, 0, 0x004, 3 << 2];
        stream.registers(0xc342, &loaded);
        let entry = (LOADED + ENTRY) >> 8;
        // For micro-engine 1 and pipe 2.
        stream
            .token(6, 5 | 2 << 5 | 0xc << 9 | (entry & 0xffff_ffff) << 16)
            .token(6, 15 | 2 << 5 | 0xd << 9 | entry >> 32 << 16);
        stream
    }

    pub fn token(&mut self, size: usize, token: u64) -> &mut Self {
        self.bytes.extend(&token.to_le_bytes()[..size]);
        self
    }

    /// Lets time pass.
    pub fn at(&mut self, cycle: u64) -> &mut Self {
        while self.cycle < cycle {
            let steps = ((cycle - self.cycle) / 4).min(255);
            self.token(2, steps << 4).cycle += 4 * steps;
        }
        self
    }

    pub fn registers(&mut self, address: u64, words: &[u64]) -> &mut Self {
        words.iter().fold(self, |stream, word| stream.token(8, 2 | address << 16 | word << 32))
    }

    pub fn in_slot(&mut self, size: usize, token: u64, [unit, simd, slot]: Slot) -> &mut Self {
        self.token(size, token | unit << 6 | slot << 10 | simd << 14)
    }

    pub fn start(&mut self, slot: Slot) -> &mut Self {
        self.in_slot(4, 3 | 2 << 16 | 1 << 18 | 64 << 22, slot)
    }

    pub fn end(&mut self, slot: Slot) -> &mut Self {
        self.in_slot(2, 6, slot)
    }

    /// 1 stalls, 2 issues, and 3 is an immediate instruction.
    pub fn issue(&mut self, [_, simd, slot]: Slot, state: u64) -> &mut Self {
        self.token(4, 13 | simd << 5 | state << (8 + 2 * slot))
    }

    pub fn complete(&mut self, [_, simd, slot]: Slot, op: u64) -> &mut Self {
        self.token(2, 10 | slot << 5 | simd << 9 | op << 11)
    }

    pub fn run(&mut self, slot: Slot, op: u64) -> &mut Self {
        self.issue(slot, 2).complete(slot, op)
    }

    /// Two waves. The one on the traced unit runs [`LISTING`], twice through its loop.
    pub fn kernel(engine: u64) -> Self {
        let (mut stream, wave) = (Gfx9::new(engine), [1, 0, 2]);
        stream.at(100).start(wave).at(104).start([7, 3, 9]).at(120).run(wave, 0).at(200).issue(wave, 3);
        stream.at(204).issue(wave, 1).at(220).issue(wave, 2).at(228).complete(wave, 5).at(240).run(wave, 12);
        stream.at(260).run(wave, 5).at(264).run(wave, 13).at(268).run(wave, 15).at(400).issue(wave, 3);
        stream.at(404).run(wave, 7).token(8, 11 | 2 << 5 | ((LOADED + ENTRY + 0x20) / 4) << 16);
        stream.at(500).run(wave, 15).at(504).end(wave).at(600).end([7, 3, 9]);
        stream
    }
}

pub const LISTING: &str = r#"{"code": [
    ["; _Z4scanPi", 0, 0, "", 3, 4096, 0, 0, 0, 0],
    ["s_load_dword s0, s[0:1], 0x0", 0, 1, "scan.hip:3", 3, 4096, 0, 0, 0, 0],
    ["s_waitcnt lgkmcnt(0)", 0, 2, "scan.hip:3", 3, 4104, 0, 0, 0, 0],
    ["v_add_u32_e32 v0, 1, v0", 0, 3, "scan.hip:5", 3, 4108, 0, 0, 0, 0],
    ["s_cbranch_scc1 65534", 0, 4, "scan.hip:4", 3, 4112, 0, 0, 0, 0],
    ["s_barrier", 0, 5, "scan.hip:7", 3, 4116, 0, 0, 0, 0],
    ["s_setpc_b64 s[2:3]", 0, 6, "", 3, 4120, 0, 0, 0, 0],
    ["s_nop 0", 0, 7, "", 3, 4124, 0, 0, 0, 0],
    ["s_endpgm", 0, 8, "", 3, 4128, 0, 0, 0, 0]
]}"#;
