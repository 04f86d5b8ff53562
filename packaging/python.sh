# What the scripts of this folder share. They run from the repository's root.
export UV_SYSTEM_CERTS=1 UV_HTTP_TIMEOUT=${UV_HTTP_TIMEOUT:-300}
uv=$PWD/.venv/bin/uv

# Prints the interpreter for a version such as 3.12, or for a path. If there is none, uv fetches one.
find_python() {
  local prefix
  if "$uv" python find --no-project "$1" 2>/dev/null; then
    return
  elif prefix=$(pyenv prefix "$1" 2>/dev/null); then
    echo "$prefix/bin/python"
  else
    "$uv" python install --no-bin "$1" >&2 && "$uv" python find --no-project "$1"
  fi
}

# Prints a tag such as cp312.
tag_of() { "$1" -c 'import sys; print("cp%d%d" % sys.version_info[:2])'; }
