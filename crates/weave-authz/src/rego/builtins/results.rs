//! The kind of value that OPA declares a builtin to give.

use super::{Builtin, Kind};

/// A name that ends in `*` stands for all that start so. The first kind that has a builtin counts.
const RESULTS: [(Kind, &str); 5] = [
    (
        Kind::Boolean,
        "base64.is_valid contains crypto.hmac.equal endswith equal glob.match gt gte internal.member_* \
         io.jwt.verify_* is_* json.is_valid lt lte neq net.cidr_contains net.cidr_intersects net.cidr_is_valid \
         regex.is_valid regex.match regex.template_match semver.is_valid startswith strings.any_*",
    ),
    (
        Kind::Number,
        "abs bits.* ceil count div floor indexof mul plus product rand.intn rem round semver.compare \
         strings.count sum time.add_date time.now_ns time.parse_* to_number units.*",
    ),
    (
        Kind::String,
        "base64* concat crypto.* format_int glob.quote_meta hex.* internal.template_string json.marshal* lower \
         regex.replace replace sprintf strings.replace_n strings.reverse substring time.format time.weekday \
         trim* type_name upper urlquery.decode urlquery.encode*",
    ),
    (
        Kind::Array,
        "array.* indexof_n io.jwt.decode* numbers.* regex.find_* regex.split sort split time.clock time.date \
         time.diff",
    ),
    (
        Kind::Set,
        "and graph.* intersection net.cidr_contains_matches net.cidr_expand net.cidr_merge object.keys or union",
    ),
];

impl Builtin {
    /// `None` if it depends on the operands.
    pub(in crate::rego) fn result(&self) -> Option<Kind> {
        let fits = |name: &str| {
            name.strip_suffix('*').map_or(name == self.name, |start| self.name.starts_with(start))
        };
        RESULTS.iter().find(|(_, names)| names.split(' ').any(fits)).map(|(kind, _)| *kind)
    }
}
