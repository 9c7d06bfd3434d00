//! Parses the clients file, which looks like an AWS credentials file: a `[name]` line for each client, and then
//! `name = value` lines. No error quotes a value that could be a secret.

use super::rights::Grants;
use crate::s3::OriginIdentity;

const MAX_CLIENTS: usize = 10_000;
const FIELDS: &str = "access_key_id, secret_access_key, read, write, profile or role_arn";

/// One client, as the file gives it.
#[derive(Clone, Default, PartialEq, Eq)]
pub(in crate::endpoint) struct ClientConfig {
    pub name: String,
    pub access_key_id: String,
    pub secret: String,
    pub read: Grants,
    pub write: Grants,
    pub identity: OriginIdentity,
}

/// `reserved` is the client that the environment gives, if there is one. An error starts with `line N`.
pub(super) fn parse(bytes: &[u8], reserved: Option<&ClientConfig>) -> Result<Vec<ClientConfig>, String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut clients = Vec::<ClientConfig>::new();
    let mut first_lines = Vec::new();
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let count = clients.len();
        parse_line(line, &mut clients).map_err(|error| format!("line {number}: {error}"))?;
        if clients.len() > count {
            first_lines.push(number);
        }
    }
    for (index, number) in first_lines.into_iter().enumerate() {
        let client = &clients[index];
        check(client, clients[..index].iter().chain(reserved))
            .map_err(|error| format!("line {number}: the client {:?} {error}", client.name))?;
    }
    Ok(clients)
}

fn parse_line(line: &str, clients: &mut Vec<ClientConfig>) -> Result<(), String> {
    let line = without_comment(line).trim();
    if line.is_empty() {
        return Ok(());
    }
    if line.contains('\u{fffd}') {
        return Err("it is not UTF-8 text".into());
    }
    if let Some(name) = line.strip_prefix('[') {
        let name = name.strip_suffix(']').map(str::trim).filter(|name| !name.is_empty());
        let name = name.ok_or("expected a client's name, such as [analytics]")?.to_owned();
        if clients.len() == MAX_CLIENTS {
            return Err(format!("there can be at most {MAX_CLIENTS} clients"));
        }
        clients.push(ClientConfig { name, ..ClientConfig::default() });
        return Ok(());
    }
    let (name, value) = line.split_once(['=', ':']).ok_or("expected [NAME] or NAME = VALUE")?;
    let client = clients.last_mut().ok_or("a client's [NAME] must come first")?;
    let name = name.trim().to_ascii_lowercase().replace(['-', ' '], "_");
    match name.trim_start_matches("aws_") {
        "access_key_id" => set_once(&mut client.access_key_id, &name, value),
        "secret_access_key" => set_once(&mut client.secret, &name, value),
        "read" => add_grants(&mut client.read, value),
        "write" => add_grants(&mut client.write, value),
        "profile" => set_once(client.identity.profile.get_or_insert_default(), &name, value),
        "role_arn" => set_once(client.identity.role_arn.get_or_insert_default(), &name, value),
        _ => Err(format!("expected {FIELDS}")),
    }
}

/// A comment starts with `#` or `;` at the start of a line, or with `#` after a space.
fn without_comment(line: &str) -> &str {
    if line.trim_start().starts_with(['#', ';']) {
        return "";
    }
    let start = line.match_indices('#').find(|(at, _)| line[..*at].ends_with([' ', '\t']));
    start.map_or(line, |(at, _)| &line[..at])
}

fn unquote(value: &str) -> &str {
    let value = value.trim();
    ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value)
}

fn set_once(field: &mut String, name: &str, value: &str) -> Result<(), String> {
    if !field.is_empty() {
        return Err(format!("{name} is given twice: is a client's [NAME] missing?"));
    }
    unquote(value).clone_into(field);
    if field.is_empty() { Err(format!("{name} is empty")) } else { Ok(()) }
}

fn add_grants(grants: &mut Grants, list: &str) -> Result<(), String> {
    let entries = list.split([',', ';']).map(|entry| entry.trim().trim_matches(['[', ']', '"', '\'', ' ']));
    for entry in entries.filter(|entry| !entry.is_empty()) {
        grants.0.push(entry.parse()?);
    }
    Ok(())
}

fn check<'a>(client: &ClientConfig, others: impl Iterator<Item = &'a ClientConfig>) -> Result<(), String> {
    if client.access_key_id.is_empty() || client.secret.is_empty() {
        return Err("needs an access_key_id and a secret_access_key".into());
    }
    if client.identity.role_arn.as_ref().is_some_and(|arn| !arn.starts_with("arn:")) {
        return Err("has a role_arn that is not of the form arn:aws:iam::ACCOUNT:role/NAME".into());
    }
    if !client.identity.is_the_node() && client.read.0.is_empty() && client.write.0.is_empty() {
        return Err("has no rights: give it read = * and write = * to leave them to the origin".into());
    }
    for other in others {
        if other.name == client.name {
            return Err("has the name of another client".into());
        }
        if other.access_key_id == client.access_key_id {
            return Err(format!("has the same access_key_id as {:?}", other.name));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "[bi]\naccess_key_id = K\nsecret_access_key = s#1=\nread = lake/a/, logs\nwrite = lake/b/\n";

    #[test]
    fn a_file_as_people_type_it_means_the_same() {
        let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for variant in [
            utf16,
            format!("\u{feff}# Our clients\n\n{}", CLEAN.replace('\n', " \r\n")).into_bytes(),
            CLEAN.replace('\n', "\r").into_bytes(),
            b"[ bi ] # BI\n AWS_ACCESS_KEY_ID=\"K\"\naws_secret_access_key: 's#1=' # old\nRead = s3://lake/a/*\nread = logs/;\nwrite = [\"lake/b/\"]".to_vec(),
        ] {
            assert!(parse(&variant, None).unwrap() == parse(CLEAN.as_bytes(), None).unwrap());
        }
    }

    #[test]
    fn an_error_names_its_line_and_quotes_no_secret() {
        for (text, expected) in [
            ("read = lake", "line 1: a client's [NAME]"),
            ("[a]\n\nhunter2", "line 3: expected [NAME] or"),
            ("[a]\nhunter2==", "line 2: expected access_key_id"),
            (
                "[a]\nsecret_access_key = hunter2\nsecret_access_key = hunter2",
                "line 3: secret_access_key is given twice",
            ),
            ("[a]\nread = lake/*/x", "line 2: \"lake/*/x\" has a *"),
            ("[a]\nread = lake/a/ lake/b/", "separate them with commas"),
            (&format!("{CLEAN}role_arn = analyst"), "line 1: the client \"bi\" has a role_arn"),
            ("[a]\nread = gs://lake", "the name of a bucket"),
            ("\n[a]\naccess_key_id = K", "line 2: the client \"a\" needs"),
            (
                &format!("{CLEAN}{}", CLEAN.replace("bi", "etl")),
                "line 6: the client \"etl\" has the same access_key_id",
            ),
        ] {
            let error = parse(text.as_bytes(), None).err().unwrap();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
