//! Measures a release build of ibwatch against its targets: `cargo xtask bench --help`.
//!
//! To add a subject, write a file in `subjects` and list it in [`subjects::ALL`].

mod bench;
mod contender;
mod measure;
mod row;
mod subjects;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::bench::Bench;
use crate::subjects::Subject;

#[derive(Default)]
struct Request {
    subjects: Vec<&'static Subject>,
    topology: Option<PathBuf>,
}

fn usage() -> String {
    let subjects = subjects::ALL
        .iter()
        .map(|subject| format!("\n  {:10}{}", subject.name, subject.about));
    format!(
        "Usage: cargo xtask bench [SUBJECT...] [--topology FILE]\n\n\
         FILE is the output of ibnetdiscover. It replaces the generated fabric of 1,400 ports.\n\
         The exit status is 1 if a target is missed.\n\n\
         Subjects (default: all):{}",
        subjects.collect::<String>()
    )
}

fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Request, String> {
    let mut request = Request::default();
    while let Some(argument) = arguments.next() {
        let (word, attached) = match argument.split_once('=') {
            Some((word, value)) => (word, Some(value.to_owned())),
            None => (argument.as_str(), None),
        };
        if word == "--topology" {
            let file = attached.or_else(|| arguments.next());
            let file = PathBuf::from(file.ok_or("--topology needs a file")?);
            if !file.is_file() {
                return Err(format!("there is no file {}", file.display()));
            }
            request.topology = Some(file);
        } else {
            let subject = subjects::ALL.iter().find(|known| known.name == argument);
            request
                .subjects
                .push(subject.ok_or(format!("there is no subject `{argument}`"))?);
        }
    }
    if request.subjects.is_empty() {
        request.subjects.extend(subjects::ALL);
    }
    Ok(request)
}

fn main() -> ExitCode {
    if env::args().any(|argument| argument == "--help" || argument == "-h") {
        println!("{}", usage());
        return ExitCode::SUCCESS;
    }
    let request = match parse(env::args().skip(1)) {
        Ok(request) => request,
        Err(error) => {
            eprintln!("error: {error}\n\n{}", usage());
            return ExitCode::from(2);
        }
    };
    let mut bench = Bench::begin(request.topology.as_deref());
    for subject in request.subjects {
        (subject.run)(&mut bench);
    }
    bench.finish()
}
