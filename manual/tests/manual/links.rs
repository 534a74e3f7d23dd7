use weave_manual::{Page, pages, root};

/// As GitHub makes them.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|c| c.is_alphanumeric() || matches!(c, ' ' | '-' | '_'));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages().unwrap() {
        for link in page.links.iter().filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_heading = || Page::read(&target).unwrap().headings.iter().any(|it| anchor(it) == heading);
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_readme_lists_every_page() {
    let links = Page::read(&root().join("README.md")).unwrap().links;
    for page in pages().unwrap().into_iter().filter(|page| page.path.starts_with(root().join("docs"))) {
        assert!(links.iter().any(|link| root().join(link) == page.path), "{}", page.path.display());
    }
}
