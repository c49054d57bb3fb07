//! Masks the keys, tokens and passwords in a command line, so that results can be shared.
//!
//! Masking too much costs a little detail, and too little costs a key, so a doubt masks.

use regex_lite::{Captures, Regex};

const MASK: &str = "***";
/// A name speaks of a secret if one of its words ends in one of these, or in its plural.
const SECRET_WORDS: [&str; 10] = [
    "secret",
    "password",
    "passwd",
    "pwd",
    "passphrase",
    "sshpass",
    "credential",
    "authorization",
    "cookie",
    "signature",
];
/// The same, unless the value is a small number, as in `--max-tokens 128`.
const COUNTABLE_WORDS: [&str; 2] = ["key", "token"];
/// These count only as whole words, since `bypass` and `compat` do not.
const SHORT_WORDS: [&str; 6] = ["jwt", "pass", "pw", "auth", "pat", "sig"];

/// How the tokens of well-known services begin.
const TOKENS: &str = concat!(
    r"\b(?:sk-|[sr]k_(?:live|test)_|hf_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|nvapi-|gsk_|xai-|r8_",
    r"|pypi-|npm_|wandb_v1_|hvs\.|ya29\.|AIza|AKIA|ASIA|dapi|eyJ|Bearer )([\w.-]{12,})"
);
/// A password in a URL. A lone user name is one too, where a service takes its token there.
const URL_USER: &str = r"(://[^/\s:@]*:|(?:^|[\s=])[\w.-]+:)([^/\s]\S*)@|(://)[^/\s:@]{20,}@";
/// A name and what follows it inside one word: `--name value`, `name=value` or `"name": "value"`.
const NAME: &str = r#"(?:^|[\s"'])--?(\w[\w.-]*)(?:\s|\\\r?\n)+|(\w[\w.-]*)\\?["']?\]?\s*[=:]\s*"#;
/// In double quotes, in such quotes that are escaped, in single quotes, in brackets, or bare.
const VALUE: &str = concat!(
    r#"^(?:"((?:\\.|[^"\\])*)"|\\"(.*?)\\"|'([^']*)'|\[([^\]]*)\]"#,
    r#"|((?:(?i:bearer|basic|token)\s+)?[^\s"'&;]+))"#
);

fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (previous, c) in [' '].into_iter().chain(name.chars()).zip(name.chars()) {
        if previous.is_lowercase() && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

fn is_secret(name: &str, value: &str) -> bool {
    let is_small_number = value.len() <= 7 && value.parse::<f64>().is_ok();
    let speaks_of_one = |word: &String| {
        let ends_in =
            |ending: &&str| word.ends_with(ending) || word.ends_with(&format!("{ending}s"));
        SECRET_WORDS.iter().any(ends_in)
            || SHORT_WORDS.contains(&word.as_str())
            || (COUNTABLE_WORDS.iter().any(ends_in) && !is_small_number)
    };
    !value.is_empty() && !value.starts_with("--") && words_of(name).iter().any(speaks_of_one)
}

/// Finds and masks secrets. Each use compiles its own patterns: shared ones hold a lock, which a
/// fork could leave held.
pub struct Masker {
    tokens: Regex,
    url_user: Regex,
    name: Regex,
    value: Regex,
}

impl Default for Masker {
    fn default() -> Self {
        let [tokens, url_user, name, value] = [TOKENS, URL_USER, NAME, VALUE]
            .map(|pattern| Regex::new(pattern).expect("the patterns are fixed"));
        Self { tokens, url_user, name, value }
    }
}

/// What the words so far say of the next.
#[derive(Clone, Copy)]
enum Expected<'a> {
    Nothing,
    /// The value of this option or variable.
    Value(&'a str),
    /// A secret only if it looks like one, as after `login` or after a first key.
    Perhaps,
    /// `name:password`.
    User,
}

fn is_name(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "-_.+".contains(c))
}

impl<'a> Expected<'a> {
    fn after(word: &'a str) -> Self {
        // Some programs take pairs of words, as in `--env HF_TOKEN abc`.
        let is_variable = word.contains(['_', '.'])
            && words_of(word).last().is_some_and(|it| is_secret(it, "any"));
        match word {
            "login" => Self::Perhaps,
            "-u" | "--user" | "--proxy-user" => Self::User,
            _ if is_name(word) && (word.starts_with('-') || is_variable) => Self::Value(word),
            _ => Self::Nothing,
        }
    }
}

impl Masker {
    pub fn command(&self, words: &[String]) -> Vec<String> {
        let (mut masked, mut expected) = (Vec::with_capacity(words.len()), Expected::Nothing);
        for word in words {
            let looks_random =
                word.len() >= 16 && word.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
            match expected {
                Expected::Value(name) if is_secret(name, word) => {
                    masked.push(MASK.into());
                    // A plural takes any number.
                    if !name.ends_with('s') {
                        expected = Expected::Perhaps;
                    }
                }
                Expected::Perhaps if looks_random && !word.starts_with("--") => {
                    masked.push(MASK.into())
                }
                Expected::User
                    if word.contains(':') && is_name(word.split(':').next().unwrap_or("")) =>
                {
                    masked.push(format!("{}:{MASK}", word.split(':').next().unwrap_or("")));
                    expected = Expected::Nothing;
                }
                _ => {
                    masked.push(self.word(word));
                    expected = Expected::after(word);
                }
            }
        }
        masked
    }

    /// In a word that is one assignment or header, the value runs to the end, whatever is in it.
    fn word(&self, word: &str) -> String {
        for separator in ["=", ": "] {
            if let Some((name, value)) = word.split_once(separator)
                && is_name(name)
                && is_secret(name, value)
            {
                return format!("{name}{separator}{MASK}");
            }
        }
        self.text(word)
    }

    /// For text that may be a whole script, a URL or JSON.
    pub fn text(&self, text: &str) -> String {
        let text = self.url_user.replace_all(text, |url: &Captures| {
            let password = url.get(2).map_or("", |it| it.as_str());
            let is_port = password.split_once('/').is_some_and(|it| it.0.parse::<u16>().is_ok());
            let user = url.get(1).or(url.get(3)).map_or("", |it| it.as_str());
            if is_port { url[0].to_owned() } else { format!("{user}{MASK}@") }
        });
        let text = self.tokens.replace_all(&text, |token: &Captures| {
            // A name such as `hf_model_directory` has neither a digit nor a capital.
            let is_random = token[1].contains(|c: char| c.is_ascii_digit() || c.is_uppercase());
            if is_random || token[0].starts_with("sk-") { MASK.into() } else { token[0].to_owned() }
        });
        let (mut masked, mut rest) = (String::new(), &*text);
        while let Some(found) = self.name.captures(rest) {
            let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
            let (before, after) = rest.split_at(found.get(0).map_or(0, |all| all.end()));
            // The space that ends a bare option may begin the next one.
            let (before, after) = match after.starts_with('-') && before.ends_with(' ') {
                true if !is_secret(name, after) => rest.split_at(before.len() - 1),
                _ => (before, after),
            };
            masked.push_str(before);
            rest = after;
            if !is_secret(name, "any") {
                continue;
            }
            let value =
                self.value.captures(after).and_then(|it| it.iter().skip(1).flatten().next());
            if let Some(value) = value.filter(|value| is_secret(name, value.as_str())) {
                masked.extend([&after[..value.start()], MASK]);
                rest = &after[value.end()..];
            }
        }
        masked + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(line: &str) -> Vec<String> {
        Masker::default().command(&shlex::split(line).unwrap())
    }

    #[test]
    fn secrets_are_masked_in_every_form() {
        let cases = [
            ("--api-key abc --lr 3", "--api-key *** --lr 3"),
            ("--hfToken=a=b -password -x9", "--hfToken=*** -password ***"),
            ("--api-key one 0123456789abcdefg run.py", "--api-key *** *** run.py"),
            ("'+wandb.API_KEY=a b' DB_PASS=1234", "+wandb.API_KEY=*** DB_PASS=***"),
            ("postgres://ann:p@ss@db:5432/x", "postgres://ann:***@db:5432/x"),
            ("--url=redis://:pw@db", "--url=redis://:***@db"),
            ("https://0123456789abcdefghijk@git/x", "https://***@git/x"),
            ("'https://s3/a?n=1&access_token=abc&m=2'", "'https://s3/a?n=1&access_token=***&m=2'"),
            ("-k sk-proj-abcdefghijkl hf_AbCdEfGhIjKlMn", "-k *** ***"),
            ("-H 'Authorization: Bearer abc'", "-H 'Authorization: ***'"),
            (r#"'{"secret": "a b", "n": 1}'"#, r#"'{"secret": "***", "n": 1}'"#),
            (
                r#"sh -c "A=1 TOKEN=b run -v --password 'c d'; x --key e""#,
                r#"sh -c "A=1 TOKEN=*** run -v --password '***'; x --key ***""#,
            ),
            ("'run --key \\\n  abc'", "'run --key \\\n  ***'"),
            (r#"'{"keys": ["a", "b"], "pwd": "c\"d"}'"#, r#"'{"keys": [***], "pwd": "***"}'"#),
            ("s3://id:a/b/c@bucket ann:pw@proxy:80", "s3://id:***@bucket ann:***@proxy:80"),
            (r#""env['API_KEY']='a'""#, r#""env['API_KEY']='***'""#),
            ("--env HF_TOKEN a --keys b c --n 1", "--env HF_TOKEN *** --keys *** *** --n 1"),
            ("'Cookie: a=b; c=d' -u ann:pw", "'Cookie: ***' -u ann:***"),
            ("wandb login 0123456789abcdef0123", "wandb login ***"),
            ("--env-var=A=1,HF_TOKEN=abc", "--env-var=A=1,HF_TOKEN=***"),
        ];
        for (line, expected) in cases {
            assert_eq!(masked(line), shlex::split(expected).unwrap());
            assert_eq!(masked(expected), shlex::split(expected).unwrap());
        }
    }

    #[test]
    fn other_arguments_are_kept() {
        let line = "--max-tokens 128 --tokenizer bert --num_key_value_heads=8 --use-auth-token --bypass x \
            hf_model_directory task-1234567890123 http://ann@host:80/a:b 'a --passes 2' \
            http://host:80/a@b python -u make_key.py out";
        assert_eq!(masked(line), shlex::split(line).unwrap());
    }
}
