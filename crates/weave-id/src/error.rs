/// Why text is not a SPIFFE ID, a trust domain, a peer pattern or a person.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The text does not start with `spiffe://`.
    #[error("a SPIFFE ID starts with spiffe://")]
    Scheme,
    /// The trust domain is empty.
    #[error("the trust domain is empty")]
    EmptyTrustDomain,
    /// The trust domain holds a character that SPIFFE forbids.
    #[error("a trust domain has only letters, digits, dots, dashes and underscores, not {0:?}")]
    TrustDomainCharacter(char),
    /// The path holds a character that SPIFFE forbids.
    #[error("a path segment has only letters, digits, dots, dashes and underscores, not {0:?}")]
    PathCharacter(char),
    /// The path has an empty, `.` or `..` segment, or a trailing slash.
    #[error("a path has no empty, `.` or `..` segment and no trailing slash")]
    PathSegment,
    /// `**` shares a segment with other characters.
    #[error("`**` must be a whole path segment; use `*` inside a segment or a trust domain")]
    PartialDoubleStar,
    /// A pattern has no path, so no workload could fit it.
    #[error("a pattern needs a path; end it with `/**` to match a whole trust domain")]
    PatternWithoutPath,
    /// The text is longer than SPIFFE allows.
    #[error("longer than {0} bytes")]
    TooLong(usize),
    /// An [`IdTemplate`](crate::IdTemplate) is not a path, lacks `{name}` or has another placeholder.
    #[error("a template is a path with {{name}} as its only placeholder, such as /ns/agents/sa/{{name}}")]
    Template,
    /// An issuer's name is empty, too long, or holds a character that a path segment cannot.
    #[error("an issuer's name has up to {0} letters, digits, dots, dashes and underscores")]
    Issuer(usize),
    /// A person's subject is empty or too long.
    #[error("a subject has from 1 to {0} bytes")]
    Subject(usize),
    /// The text is none of the forms of a [`Principal`](crate::Principal).
    #[error("expected a pattern that starts with spiffe://, or group:ISSUER/NAME, or user:ISSUER/SUBJECT")]
    Principal,
}
