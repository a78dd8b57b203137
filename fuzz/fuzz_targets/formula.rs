#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| warpfuzz::fuzzing::formula(text));
