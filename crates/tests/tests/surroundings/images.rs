pub const TESTS: &[jobcell_tests::Test] = &[];
