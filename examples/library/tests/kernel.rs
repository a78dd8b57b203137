use proptest::prelude::*;
use row_norm::FUZZER;

#[test]
fn saved_cases_and_a_short_campaign() -> Result<(), warpfuzz::Error> {
    FUZZER.replay()?;
    FUZZER.fuzz(300, 1)
}

proptest! {
    #[test]
    fn any_case(bytes in prop::collection::vec(any::<u8>(), 200)) {
        FUZZER.check(&FUZZER.case(&bytes)?)?;
    }
}
