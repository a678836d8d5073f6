//! Buckets as clouds really have them. A folder cannot stand for these, so the servers are mocks,
//! after the references of S3's and Azure's APIs.

use super::web::reply;
use crate::Sandbox;
use crate::model::{Mock, Reply, Request};

const ROWS: &str = "id\n1\n";

/// S3's answer for a bucket with these `keys`. Those that end in `/` are empty.
fn serve(request: &Request, keys: &[&str]) -> Reply {
    let (method, target) = request.target.split_once(' ').unwrap();
    let url = url::Url::parse(&format!("http://host{target}")).unwrap();
    if let Some((_, prefix)) = url.query_pairs().find(|(name, _)| name == "prefix") {
        let entry = |key: &&str| {
            let size = if key.ends_with('/') { 0 } else { ROWS.len() };
            format!(
                "<Contents><Key>{key}</Key><Size>{size}</Size>\
                 <LastModified>2030-01-01T00:00:00Z</LastModified></Contents>"
            )
        };
        let entries: String = keys
            .iter()
            .filter(|key| key.starts_with(&*prefix))
            .map(entry)
            .collect();
        return reply(
            200,
            &format!("<ListBucketResult>{entries}</ListBucketResult>"),
        );
    }
    if !keys
        .iter()
        .any(|key| url.path().ends_with(&format!("/bucket/{key}")))
    {
        return reply(404, "");
    }
    let found = match method {
        "HEAD" => reply(200, "").with("content-length", ROWS.len()),
        _ => reply(206, ROWS).with("content-range", "bytes 0-4/5"),
    };
    found
        .with("etag", "\"1\"")
        .with("last-modified", "Tue, 01 Jan 2030 00:00:00 GMT")
}

fn without_keys(server: &Mock) -> Sandbox {
    let sandbox = Sandbox::new();
    let home = sandbox.path("").display().to_string();
    sandbox
        .with_variable("HOME", &home)
        .with_variable("AWS_REGION", "us-east-1")
        .with_variable("AWS_ENDPOINT_URL", server.endpoint.trim_end_matches("/v1"))
}

fn with_keys(server: &Mock) -> Sandbox {
    without_keys(server)
        .with_variable("AWS_ACCESS_KEY_ID", "tester")
        .with_variable("AWS_SECRET_ACCESS_KEY", "key")
}

/// Has botocore sign each of the `server`'s requests from `first` on, and compares the signatures.
fn check_signatures(sandbox: &Sandbox, server: &Mock, first: usize, region: &str) {
    let requests = &server.requests()[first..];
    let requests: Vec<_> = requests
        .iter()
        .map(|own| (&own.target, &own.headers))
        .collect();
    sandbox.write("requests.json", serde_json::to_string(&requests).unwrap());
    sandbox.python(&format!(
        "import json, re
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
for target, headers in json.load(open('requests.json')):
    method, path = target.split()
    names, signature = re.search('SignedHeaders=(.*), Signature=(.*)', headers['authorization']).groups()
    signed = {{name: headers[name] for name in names.split(';')}}
    request = AWSRequest(method, 'http://' + headers['host'] + path, signed)
    request.context['timestamp'] = headers['x-amz-date']
    signer = S3SigV4Auth(Credentials('tester', 'key'), 's3', '{region}')
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert signer.signature(text, request) == signature, target"
    ));
}

#[test]
fn a_bucket_in_another_region_is_followed() {
    let server =
        Mock::new(
            |request| match request.headers["authorization"].contains("/eu-west-1/") {
                true => serve(request, &["in/a.csv"]),
                false => reply(301, "").with("x-amz-bucket-region", "eu-west-1"),
            },
        );
    let sandbox = with_keys(&server);
    assert_eq!(sandbox.rows("FROM 's3://bucket/in/*.csv'"), "1");
    check_signatures(&sandbox, &server, 1, "eu-west-1");
}

#[test]
fn a_role_that_cannot_list_reads_a_file_by_its_name() {
    let server = Mock::new(|request| match request.target.contains("list-type") {
        true => reply(403, "<Error><Code>AccessDenied</Code></Error>"),
        false => serve(request, &["in/a.csv"]),
    });
    let sandbox = with_keys(&server);
    assert_eq!(sandbox.rows("FROM 's3://bucket/in/a.csv'"), "1");
    sandbox
        .run("FROM read_csv('s3://bucket/in')")
        .failed(4, &["AccessDenied"]);
}

#[test]
fn markers_are_no_files_and_any_key_is_read() {
    let keys = [
        "in/",
        "in//b.csv",
        "in/day.csv/",
        "in/day.csv/part.csv",
        "in/empty.csv/",
    ];
    let server = Mock::new(move |request| serve(request, &keys));
    let sandbox = with_keys(&server);

    let files =
        sandbox.rows("SELECT f FROM read_csv('s3://bucket/in/', file_column => 'f') WHERE id = 1");

    assert_eq!(
        files,
        "s3://bucket/in//b.csv\ns3://bucket/in/day.csv/part.csv"
    );
    for location in ["in//b.csv", "in//*.csv", "in/day.csv"] {
        assert_eq!(sandbox.rows(&format!("FROM 's3://bucket/{location}'")), "1");
    }
    check_signatures(&sandbox, &server, 0, "us-east-1");
}

#[test]
fn a_public_bucket_names_the_variable_that_opens_it() {
    let server = Mock::new(|request| serve(request, &["a.csv"]));
    let query = "FROM 's3://bucket/a.csv'";
    let sandbox = without_keys(&server);
    sandbox.run(query).failed(4, &["AWS_SKIP_SIGNATURE=true"]);

    assert_eq!(
        sandbox
            .with_variable("AWS_SKIP_SIGNATURE", "true")
            .rows(query),
        "1"
    );
}

#[test]
fn the_variables_of_azures_command_line_are_used() {
    let server = Mock::new(|request| match request.target.contains("comp=list") {
        true => reply(200, "<EnumerationResults><Blobs/></EnumerationResults>"),
        false => serve(request, &["a.csv"]),
    });
    let endpoint = &server.endpoint;
    let by_string = Sandbox::new().with_variable(
        "AZURE_STORAGE_CONNECTION_STRING",
        &format!("AccountName=ann;AccountKey=a2V5cw==;BlobEndpoint={endpoint};"),
    );
    let by_parts = Sandbox::new()
        .with_variable("AZURE_STORAGE_ACCOUNT", "ann")
        .with_variable("AZURE_STORAGE_KEY", "a2V5cw==")
        .with_variable("AZURE_STORAGE_ENDPOINT", endpoint)
        .with_variable("AZURE_ALLOW_HTTP", "true");

    for sandbox in [by_string, by_parts] {
        assert_eq!(sandbox.rows("FROM 'az://bucket/a.csv'"), "1");
    }
    for request in server.requests() {
        assert!(request.headers["authorization"].starts_with("SharedKey ann:"));
    }
}
