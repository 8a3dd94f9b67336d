//! Readable names for C++ and Rust symbols.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Kernel names nest templates and lambdas far deeper than the library's default allows.
const RECURSION_LIMIT: u32 = 512;

/// `None` if the name is not mangled, or cannot be read.
pub fn demangle(symbol: &str) -> Option<String> {
    demangle_as(symbol, DemangleOptions::new())
}

/// The symbol itself, if it cannot be demangled.
pub fn readable(symbol: &str) -> String {
    demangle(symbol).unwrap_or_else(|| symbol.to_owned())
}

/// Without the types of a C++ function's parameters and result.
pub fn without_parameters(symbol: &str) -> Option<String> {
    demangle_as(symbol, DemangleOptions::new().no_params().no_return_type())
}

fn demangle_as(symbol: &str, options: DemangleOptions) -> Option<String> {
    // First, since Rust's older scheme is also valid C++, with a hash on the end.
    if let (true, Ok(rust)) = (symbol.starts_with('_'), rustc_demangle::try_demangle(symbol)) {
        return Some(format!("{rust:#}"));
    }
    // The library would also read a bare name such as `f` as the type `float`.
    symbol.starts_with("_Z").then_some(())?;
    let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(RECURSION_LIMIT)).ok()?;
    parsed.demangle_with_options(&options.recursion_limit(RECURSION_LIMIT)).ok()
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn reads_mangled_names_and_leaves_plain_ones() {
        assert_eq!(demangle("_Z15hipKernelLaunchPii").as_deref(), Some("hipKernelLaunch(int*, int)"));
        assert_eq!(demangle("_ZN4main4slow17h0123456789abcdefE").as_deref(), Some("main::slow"));
        assert_eq!(demangle("f"), None);
    }
}
