//! What the plugins' result says.

use serde_json::Value;

/// The first address of an interface in the job's namespace. Before version 0.3.0, a result had one of each family.
pub fn address(result: &Value) -> Option<&str> {
    let is_inside = |ip: &&Value| match ip["interface"].as_u64().and_then(|at| result["interfaces"].get(at as usize)) {
        Some(interface) => interface["name"] != "lo" && interface["sandbox"].as_str().is_some_and(|it| !it.is_empty()),
        None => true,
    };
    let listed = result["ips"].as_array().into_iter().flatten().filter(is_inside).map(|ip| &ip["address"]);
    listed.chain([&result["ip4"]["ip"], &result["ip6"]["ip"]]).find_map(Value::as_str)?.split('/').next()
}

/// By the keywords of `resolv.conf`, in which a later `search` overrules `domain`.
pub fn dns(result: &Value) -> [(&'static str, Vec<&str>); 4] {
    ["nameservers", "domain", "search", "options"].map(|field| {
        let given = &result["dns"][field];
        let values = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        (if field == "nameservers" { "nameserver" } else { field }, values.iter().filter_map(Value::as_str).collect())
    })
}
