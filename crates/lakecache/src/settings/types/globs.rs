//! Lists of globs over `bucket/key`.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::{Value, one_line};
use crate::settings::Settings;

/// Patterns in which `*` also matches `/`, as in an S3 policy.
#[derive(Debug, Clone)]
pub struct Globs {
    text: String,
    set: GlobSet,
}

impl Globs {
    /// Whether there is no pattern.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.set.is_empty()
    }

    /// Whether any pattern matches `path`.
    pub fn matches(&self, path: &str) -> bool {
        self.set.is_match(path)
    }
}

impl Value for Globs {
    const TYPE_NAME: &'static str = "globs";
    type Typed<'a> = &'a Globs;

    fn parse(text: &str) -> Result<Self, String> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns(one_line(text)?) {
            let pattern = pattern.strip_prefix("s3://").unwrap_or(pattern);
            let below = if pattern.ends_with('/') { "*" } else { "" };
            let glob = GlobBuilder::new(&format!("{pattern}{below}")).backslash_escape(true).build();
            set.add(glob.map_err(|error| format!("{pattern:?} is not a glob: {}", error.kind()))?);
        }
        Ok(Self { text: text.to_owned(), set: set.build().map_err(|error| error.kind().to_string())? })
    }

    fn typed(&self, _: &Settings) -> &Globs {
        self
    }

    fn show(&self, _: &Settings) -> String {
        self.text.clone()
    }
}

/// Cuts at each `,` and `;` that is neither escaped nor inside `{}` or `[]`.
fn patterns(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0u32;
    let mut escaped = false;
    let separates = move |character| {
        if !std::mem::take(&mut escaped) {
            match character {
                '\\' => escaped = true,
                '{' | '[' => depth += 1,
                '}' | ']' => depth = depth.saturating_sub(1),
                ',' | ';' => return depth == 0,
                _ => {}
            }
        }
        false
    };
    text.split(separates).map(|pattern| super::unquote(pattern.trim())).filter(|pattern| !pattern.is_empty())
}
