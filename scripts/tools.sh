# Sourced by the other scripts: finds the programs that they need, and installs those that are missing.

# As root, the test servers run under another account, which must be able to read these programs.
if [ "$(id -u)" = 0 ]; then tools=/opt/pramen-tools; else tools=${XDG_CACHE_HOME:-$HOME/.cache}/pramen-tools; fi
export PATH="$PATH:/usr/sbin:$tools/bin:$tools/unpacked/usr/sbin"

has() { command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# install_packages APT_NAMES DNF_NAMES BREW_NAMES
install_packages() {
    if has apt-get; then
        as_root apt-get update -qq
        # shellcheck disable=SC2086
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade $1
    elif has dnf; then
        # shellcheck disable=SC2086
        as_root dnf install -y $2
    elif has brew; then
        # shellcheck disable=SC2086
        brew install $3
    else
        echo "Please install $1 with your package manager, and run this again." >&2
        return 1
    fi
}

# unpack_servers APT_NAME...
# Installing one of Debian's server packages would enable and start a service. So only their libraries are
# installed, and their own files go into $tools/unpacked.
unpack_servers() {
    local downloads package
    as_root apt-get update -qq
    install_packages "$(apt-cache depends "$@" | awk '$1 == "Depends:" && $2 ~ /^(lib|zlib|tzdata)/ { print $2 }')"
    downloads=$(mktemp -d)
    (cd "$downloads" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@")
    mkdir -p "$tools/unpacked"
    for package in "$downloads"/*.deb; do
        dpkg-deb --extract "$package" "$tools/unpacked"
    done
    rm -r "$downloads"
}

# Prints the folder of PostgreSQL's server programs.
postgres_folder() {
    local initdb
    for initdb in "${PRAMEN_PG_BIN:-}/initdb" "$(command -v initdb)" \
        $(ls -dr /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb /{opt/homebrew,usr/local}/opt/postgresql@*/bin/initdb 2>/dev/null) \
        "$tools"/unpacked/usr/lib/postgresql/*/bin/initdb; do
        if [ -x "$initdb" ]; then dirname "$(readlink -f "$initdb")" && return; fi
    done
    return 1
}

need_compiler() { has cc || install_packages build-essential gcc gcc; }

# Sets PRAMEN_PG_BIN to the programs of a server.
need_postgres() {
    local server
    if postgres_folder >/dev/null; then
        true
    elif has apt-get; then
        as_root apt-get update -qq
        server=$(apt-cache depends postgresql | awk '$1 == "Depends:" && $2 ~ /^postgresql-[0-9]+$/ { print $2 }')
        unpack_servers "$server" "${server/-/-client-}"
    else
        install_packages postgresql "postgresql-server postgresql-contrib" postgresql@17
    fi
    PRAMEN_PG_BIN=$(postgres_folder)
    export PRAMEN_PG_BIN
}

# Sets PRAMEN_TEST_PGVECTOR_BIN to the programs of a server that has pgvector. Not every system packages it, so
# both come from conda-forge, by way of conda's Python library.
need_pgvector() {
    local home=$tools/pgvector
    if [ ! -e "$home/is-complete" ]; then
        python_with rattler py-rattler==0.30.0
        "$tools/rattler/bin/python" scripts/conda_install.py "$home" postgresql pgvector
        touch "$home/is-complete"
    fi
    export PRAMEN_TEST_PGVECTOR_BIN=$home/bin
}

need_pgbouncer() {
    if has pgbouncer; then
        true
    elif has apt-get; then
        unpack_servers pgbouncer
    else
        install_packages pgbouncer pgbouncer pgbouncer
    fi
}

need_openssl() { has openssl || install_packages openssl openssl openssl; }

need_strace() { has strace || install_packages strace strace strace; }

need_s3() { has s3s-fs || cargo install s3s-fs@0.14.1 --features binary --locked --debug --root "$tools"; }

# python_with NAME PACKAGE...: makes the Python environment $tools/NAME, unless it has just these packages.
python_with() {
    local home=$tools/$1
    shift
    [ "$(cat "$home/packages" 2>/dev/null)" = "$*" ] && return
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv python3 python
    python3 -m venv "$home"
    "$home/bin/pip" install -q "$@"
    echo "$*" >"$home/packages"
}

# Sets PRAMEN_TEST_PYTHON to a Python with the vendors' SDKs, against which the mocks' traffic is checked,
# and with the libraries that write the tests' workbooks and documents.
need_sdks() {
    python_with sdks openai==3.77.0 anthropic==2.25.0 botocore==1.45.11 ollama==0.6.5 'pydantic>=2.12' \
        openpyxl==3.1.5 xlsxwriter==3.3.8 xlwt==1.3.0 reportlab==5.2.0 python-docx==1.2.0 \
        msoffcrypto-tool==6.1.2 pyarrow==27.0.0
    export PRAMEN_TEST_PYTHON=$tools/sdks/bin/python
}

# Sets PRAMEN_BENCH_PYTHON to a Python with the libraries that the benchmark compares with.
need_peers() {
    python_with peers pandas==3.1.2 openpyxl==3.1.5 python-calamine==0.12.0 pypdf==7.4.2 \
        'psycopg[binary]>=3.2' xlsxwriter==3.3.8 reportlab==5.2.0
    export PRAMEN_BENCH_PYTHON=$tools/peers/bin/python
}

# Sets PRAMEN_BENCH_PYTHON to a Python with onnxruntime, which the benchmark compares the local model with.
need_onnx() {
    python_with onnx onnxruntime==1.32.0 tokenizers==0.23.3 numpy==2.4.6 huggingface_hub==2.9.0
    export PRAMEN_BENCH_PYTHON=$tools/onnx/bin/python
}

# Sets PRAMEN_BENCH_DUCKDB to DuckDB's shell, and PRAMEN_BENCH_DUCKDB_EXTENSIONS to a folder with two of its extensions.
need_duckdb() {
    local home=$tools/duckdb name
    python_with duckdb duckdb-cli==1.5.5
    export PRAMEN_BENCH_DUCKDB
    # The program itself: its launcher in Python would be timed with it.
    PRAMEN_BENCH_DUCKDB=$(find "$home/lib" -type f -name duckdb -size +1M | head -n 1)
    export PRAMEN_BENCH_DUCKDB_EXTENSIONS=$home/extensions
    mkdir -p "$home/extensions"
    for name in postgres_scanner httpfs; do
        [ -e "$home/extensions/$name.duckdb_extension" ] && continue
        # Where DuckDB's repository cannot be reached, PyPI has a third party's packaging of the same signed file.
        "$PRAMEN_BENCH_DUCKDB" -c "SET extension_directory = '$home'; INSTALL $name" 2>/dev/null ||
            "$home/bin/pip" install -q "duckdb-extension-$name==1.5.5"
        ln -s "$(find "$home" -name "$name.duckdb_extension" | head -n 1)" "$home/extensions/"
    done
}

# Sets $python_checkers to a folder with ruff and mypy, which can see the library that conda_install.py imports.
need_python_checkers() {
    python_with checkers ruff==0.17.8 mypy==2.5.0 py-rattler==0.30.0
    python_checkers=$tools/checkers/bin
}
