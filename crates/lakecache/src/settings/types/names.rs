//! Lists of bucket or host names.

use super::Value;
use crate::settings::Settings;

/// Plain names, separated by `,` or `;`.
#[derive(Clone)]
pub struct Names(Vec<String>);

impl Value for Names {
    const TYPE_NAME: &'static str = "names";
    type Typed<'a> = &'a [String];

    fn parse(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._:".contains(letter))
        };
        let names =
            text.split([',', ';']).map(|name| super::unquote(name.trim())).filter(|name| !name.is_empty());
        let names: Vec<String> = names.map(str::to_owned).collect();
        // An empty list can mean "any", so a stray separator must not read as one.
        match names.iter().all(|name| is_name(name)) && names.is_empty() == text.is_empty() {
            true => Ok(Self(names)),
            false => Err("expected plain names separated by commas, without wildcards or slashes".to_owned()),
        }
    }

    fn typed(&self, _: &Settings) -> &[String] {
        &self.0
    }

    fn show(&self, _: &Settings) -> String {
        self.0.join(",")
    }
}
