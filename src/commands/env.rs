use crate::embedded::library;
use crate::flags::Flags;
use crate::launch;
use anyhow::Result;
use std::io::Write;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  eval \"$(kerntally env)\"; ./app
  LD_PRELOAD=$(kerntally env --library) ./app

Without -o, results go to kerntally-out in the program's working folder.")]
pub struct Arguments {
    /// Print only the path of the library, for LD_PRELOAD
    #[arg(long, exclusive = true)]
    library: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let settings = arguments.flags.resolve()?;
    let library = library::path(settings.output.as_deref())?;
    let mut text = Vec::new();
    if arguments.library {
        text = [library.as_os_str().as_encoded_bytes(), b"\n"].concat();
    } else {
        let variables = launch::inject::variables(&library).into_iter();
        for (name, value) in variables.chain(arguments.flags.variables(&settings)?) {
            let value = shlex::bytes::try_quote(value.as_encoded_bytes())?;
            text.extend([b"export ", name.as_bytes(), b"=", &value, b"\n"].concat());
        }
    }
    std::io::stdout().write_all(&text)?;
    Ok(0)
}
