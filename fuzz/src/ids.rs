use weave_id::{PeerPattern, SpiffeId};

pub(crate) fn id(input: &[u8]) {
    let Ok(id) = String::from_utf8_lossy(input).parse::<SpiffeId>() else { return };
    assert_eq!(id.as_str().parse::<SpiffeId>().unwrap(), id);
    assert_eq!(format!("spiffe://{}{}", id.trust_domain(), id.path()), id.as_str());
    for segment in id.path().split('/').skip(1) {
        assert!(!matches!(segment, "" | "." | ".."));
        assert!(segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)));
    }
    // A pattern needs a path.
    let fits_itself = id.as_str().parse::<PeerPattern>().is_ok_and(|pattern| pattern.matches(&id));
    assert_eq!(fits_itself, !id.path().is_empty());
}

/// A pattern, then an ID.
pub(crate) fn pattern(input: &[u8]) {
    let (pattern, id) = crate::first_line(input);
    let Ok(pattern) = String::from_utf8_lossy(pattern).parse::<PeerPattern>() else { return };
    assert_eq!(pattern.as_str().parse::<PeerPattern>().unwrap().as_str(), pattern.as_str());
    let Ok(id) = String::from_utf8_lossy(id).parse::<SpiffeId>() else { return };
    let (text, matches) = (pattern.as_str(), pattern.matches(&id));
    if !text.contains('*') {
        assert_eq!(matches, text == id.as_str());
    } else if matches {
        let has_same_depth = text.matches('/').count() == id.as_str().matches('/').count();
        assert!(has_same_depth || text.contains("**"), "a star has left its segment");
        // `**` may stand for no segment, and then takes a slash with it.
        assert!(id.as_str().starts_with(text.split('*').next().unwrap().trim_end_matches('/')));
        assert!(id.as_str().ends_with(text.rsplit('*').next().unwrap()));
    }
}
