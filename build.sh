#!/usr/bin/env bash
# Builds, tests and runs the project in an environment of its own, with locked versions.
set -euo pipefail
cd "$(dirname "$0")"

usage() {
  cat <<'TEXT'
./build.sh                 build the wheel and the zip for spark-submit --py-files, in dist/
./build.sh demo            train, save, reload and score a model
./build.sh test [ARGS]     run the tests; ARGS go to pytest, such as: -m slow
./build.sh check           run ruff, mypy and the check of the import direction
./build.sh bench NAME      run benchmarks/NAME.py
./build.sh lock            resolve requirements/*.txt again, with uv
With SPARK=3.5 in the environment, everything runs on PySpark 3.5 instead of 4.
TEXT
}

fail() { echo "build.sh: $*" >&2; exit 1; }

case "${SPARK:-4}" in
  4) venv=.venv lock=requirements/lock.txt pythons="3.11 3.12 3.13 3.14" ;;
  3.5) venv=.venv-spark35 lock=requirements/lock-spark35.txt pythons="3.11 3.12" ;;
  *) fail "SPARK must be 4 or 3.5." ;;
esac

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

has_java() {
  local major
  major=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p' | head -n 1) || true
  [ "${major:-0}" -ge 17 ]
}

install_java() {
  if command -v apt-get; then
    as_root apt-get update && { as_root apt-get install -y openjdk-17-jre-headless || as_root apt-get install -y openjdk-21-jre-headless; }
  elif command -v dnf; then
    as_root dnf install -y java-17-openjdk-headless || as_root dnf install -y java-21-openjdk-headless
  elif command -v brew; then
    brew install openjdk@17
  fi
}

need_java() {
  has_java && return
  if [ -z "${JAVA_HOME:-}" ]; then
    echo "Installing Java ..." >&2
    install_java >/dev/null 2>&1 || true
    # Homebrew keeps Java off the PATH.
    if command -v brew >/dev/null; then PATH="$(brew --prefix)/opt/openjdk@17/bin:$PATH"; fi
  fi
  has_java || fail "Spark needs Java 17 or 21. Install it (such as openjdk-17-jre-headless), or point JAVA_HOME to it."
}

find_python() {
  local name version
  for name in python3 $(printf 'python%s ' $pythons); do
    version=$("$name" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) || continue
    case " $pythons " in *" $version "*) echo "$name"; return ;; esac
  done
  fail "Install one of these versions of Python: $pythons."
}

need_environment() {
  local stamp python
  stamp=$({ pwd; cat "$lock" pyproject.toml; } | cksum)
  if [ "$(cat "$venv/stamp" 2>/dev/null)" != "$stamp" ]; then
    echo "Installing the locked packages into $venv; the first time, this takes a few minutes ..." >&2
    python=$(find_python)
    "$python" -m venv "$venv" || fail "Python cannot make a virtual environment. Install its venv module (python3-venv)."
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --use-pep517 -r "$lock"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
    echo "$stamp" >"$venv/stamp"
  fi
  export PATH="$PWD/$venv/bin:$PATH" PYSPARK_PYTHON="$PWD/$venv/bin/python"
  unset SPARK_HOME # another Spark would not match the locked PySpark
}

resolve() {
  uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --upgrade \
    --extra mat pyproject.toml requirements/dev.in "$@"
}

command=${1:-build}
shift $(($# > 0))
case "$command" in
  build)
    need_environment
    out=${1:-dist}
    wheel=$(hatchling build --target wheel --directory "$out" 2>&1 | tail -n 1) || fail "$wheel"
    cp "$wheel" "$out/spark_miml.zip" # executors import from a .zip, but not from a .whl
    echo "Built $wheel and $out/spark_miml.zip"
    ;;
  demo) need_java; need_environment; spark-miml demo "$@" ;;
  test) need_java; need_environment; pytest "$@" ;;
  check) need_environment; ruff check .; ruff format --check .; mypy; lint-imports ;;
  bench)
    [ $# -gt 0 ] || fail "Name a benchmark in benchmarks/, such as: ./build.sh bench accuracy"
    need_java
    need_environment
    python -m pip install --quiet --disable-pip-version-check -c "$lock" -r requirements/benchmarks.txt
    python -m "benchmarks.$1" "${@:2}"
    ;;
  lock) resolve -o requirements/lock.txt; resolve requirements/spark35.in -o requirements/lock-spark35.txt ;;
  -h | --help | help) usage ;;
  *) usage >&2; exit 2 ;;
esac
