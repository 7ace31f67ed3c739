use jobcell_condor::classad::{Ad, Dialect, Expr, Scope, Value};
use jobcell_tests::{mutated, seeded};
use proptest::prelude::*;

fn eval(text: &str) -> String {
    let my = Ad::parse(r#"n = 3; s = "Abc"; loop = loop + 1; Fits = TARGET.Memory >= n"#).unwrap();
    let target = Ad::parse("Memory = 10; n = 5; Twice = n * 2").unwrap();
    Scope::new(&my, Some(&target)).eval(&Expr::parse(text, Dialect::Old).unwrap()).show(Dialect::Old).to_string()
}

#[test]
fn expressions_have_htcondors_values() {
    let table = r#"
        1 + 2 * 3 - 7 / 2 → 4; 7 / 2.0 → 3.5; 1 / 0 → error; true + 1 → 2; "a" + 1 → error; -7 % 2 → -1; 1 << 4 | 1 → 17
        x && false → false; x && true → undefined; x || true → true; error || true → error; "a" && true → error
        x == 1 → undefined; x =?= undefined → true; s == "aBC" → true; s is "aBC" → false; 1 =?= 1.0 → false
        x ?: 2 + 1 → 3; x ? 1 : 2 → undefined; {4, 5}[1] → 5; {4}[1] → error; [a = 1;b = a + n].b → 4
        N + TARGET.n + MY.n → 11; Twice → 10; Fits → true; MY.Memory → undefined
        max({1, 2.5, x}) → 2.5; quantize(130, {128}) → 256; round(2.5) → 2; int("12ab") → 12; ifThenElse(0, 1 / 0, 2) → 2
        strcat(s, 1) → "Abc1"; substr(s, -2) → "bc"; split("a, b c") → { "a","b","c" }; join("-", {1, 2}) → "1-2"
        regexp("^a.C$", s, "i") → true; replaceall("b", "abb", "\0\0") → "abbbb"; stringListMember("b", "a, b") → true
        versionGE("1.10", "1.9") → true; member("abc", {s}) → true; interval(3661) → "1:01:01"; nosuch(1) → error
        debug(n) → 3; stringListISubsetMatch("A", "a, b") → true; stringList_regexpMember("^b", "a, bc") → true
        mergeEnvironment("A=1 B=2", x, "A=3") → "A=3 B=2"; countMatches(a > n, {[a = 3], [a = 4]}) → 1
        evalInEachContext(a + 1, {[a = 3], [a = 4]}) → { 4,5 }; countMatches(a, x) → 0"#;
    for (text, value) in
        table.trim().lines().flat_map(|line| line.split("; ")).map(|row| row.split_once(" → ").unwrap())
    {
        assert_eq!(eval(text), value, "{text}");
    }
}

#[test]
fn no_expression_takes_the_stack_or_the_time() {
    assert_eq!(eval("loop"), "error");
    assert_eq!(eval(&vec!["1"; 5000].join(" + ")), "5000");
    for deep in ["(".repeat(100_000), "-".repeat(100_000), format!("a{}", ".a".repeat(100_000))] {
        assert!(Expr::parse(&deep, Dialect::Old).unwrap_err().to_string().contains("nested"));
    }
    for doubling in ["a{} + a{}", "strcat(a{}, a{})", "{a{}, a{}}"] {
        let levels: String =
            (0..80).map(|at| format!("a{at} = {};", doubling.replace("{}", &(at + 1).to_string()))).collect();
        assert_eq!(Ad::parse(&format!("{levels} a80 = 1")).unwrap().value("a0"), Value::Error, "{doubling}");
    }
}

const FUNCTIONS: &str = "size int real bool string sum avg min max member identicalMember anyCompare allCompare floor
    ceiling round pow quantize random strcat join toUpper substr strcmp stricmp versioncmp version_in_range split
    splitUserName stringListSize stringListAvg stringListMax stringListMember stringListsIntersect stringListISubsetMatch
    stringList_regexpMember mergeEnvironment regexp regexpMember regexps replace replaceall interval formatTime eval
    unparse evalInEachContext countMatches ifThenElse";

/// Values at the edges of each type, in calls and under operators.
fn any_expression() -> impl Strategy<Value = String> {
    let values = r#"0 -1 2 9223372036854775807 -9223372036854775808 1e308 -1e308 .5 real("nan") true undefined error a {}
        "" "é" "aé,1" "(a|)*" "\\1\\" "%é%9999Y%" "<" "ig" "A='" {1,"a"} {-1,0} [a=a] {[a=1]}"#;
    let word = |words: &'static str| prop::sample::select(Vec::from_iter(words.split_whitespace()));
    word(values).prop_map(String::from).prop_recursive(2, 12, 4, move |inner| {
        let call = (word(FUNCTIONS), prop::collection::vec(inner.clone(), 1..5));
        let operation = (inner.clone(), word("+ - * / % << >> >>> < == =?= && ?:"), inner);
        prop_oneof![
            3 => call.prop_map(|(name, arguments)| format!("{name}({})", arguments.join(", "))),
            1 => operation.prop_map(|(left, operator, right)| format!("-({left} {operator} {right})")),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn an_expression_is_stored_exactly(text in r#"[-!(]?(1|\.1|a|"\\"|"é\n"|\{2\}|f\(\))(( ?(-|<=|\?:|is|\.) ?)[-(]? ?(2|1e99|b|'c d')\)?){0,3}"#) {
        if let Ok(expr) = Expr::parse(&text, Dialect::Old) {
            prop_assert_eq!(Expr::parse(&expr.show(Dialect::Exact).to_string(), Dialect::Exact), Ok(expr));
        }
    }

    #[test]
    fn any_call_has_a_value_and_a_damaged_one_is_stored_or_refused(
        text in any_expression(),
        edits in prop::collection::vec(any::<(usize, u8, u8)>(), 1..3),
        format in "%[-+ #0]{0,2}[0-9.]{0,4}l?[dxofEgsV%é]",
    ) {
        let value = Ad::default().eval(&Expr::parse(&text, Dialect::New)?);
        prop_assert!(jobcell_condor::printf::format(&format, &value).is_none_or(|text| text.len() < 1 << 20));
        let damaged = String::from_utf8_lossy(&mutated(text.as_bytes(), &edits)).into_owned();
        for expr in [Dialect::Old, Dialect::New].into_iter().flat_map(|dialect| Expr::parse(&damaged, dialect)) {
            Ad::default().eval(&expr);
            prop_assert_eq!(Expr::parse(&expr.show(Dialect::Exact).to_string(), Dialect::Exact), Ok(expr));
        }
    }

    #[test]
    fn changes_make_one_ad_from_another(texts in prop::array::uniform2(r"([aAbB]{1,2} = [12]\n){0,6}")) {
        let [base, ad] = texts.map(|text| Ad::from_lines(&text));
        prop_assert_eq!(ad.changes_from(&ad), Ad::default());
        prop_assert_eq!(base.patched(&ad.changes_from(&base)), ad);
    }

    #[test]
    fn any_text_is_read_or_refused(text in r#"[-+*/%<=?:.,;\[\](){}"'\\ a1eé]{0,12}"#) {
        for dialect in [Dialect::Old, Dialect::New] {
            let value = Expr::parse(&text, dialect).map(|expr| Ad::default().eval(&expr));
            prop_assert!(value.is_ok() || value.unwrap_err().to_string().contains("at character"));
        }
    }
}
