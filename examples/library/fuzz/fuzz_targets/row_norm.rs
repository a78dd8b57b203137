#![no_main]

use row_norm::FUZZER;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| FUZZER.fuzz_one(&FUZZER.case(bytes).unwrap()).unwrap());
