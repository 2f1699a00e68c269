# shellcheck shell=bash
# Shared by the set-up scripts. Everything they fetch goes under .deps/ in the checkout.

# shellcheck disable=SC2034 # For the scripts that source this.
deps=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/.deps

say() { printf '==> %s\n' "$*" >&2; }

# Runs apt-get with its lists and downloads in a private folder, which needs no root.
private_apt() {
    local folder=$1
    shift
    mkdir -p "$folder/lists/partial" "$folder/archives/partial"
    apt-get -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder" -o Debug::NoLocking=1 \
        -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3 "$@"
}

# Prints the address of the Debian mirror that this machine uses, if it has one.
own_debian_mirror() {
    command -v apt-get >/dev/null || return 0
    # shellcheck disable=SC2016 # apt expands the format.
    apt-get indextargets --no-release-info --format '$(REPO_URI)' | sed -n '\|/debian/$|{p;q}'
}

debian_mirror() {
    local mirror
    mirror=$(own_debian_mirror || true)
    echo "${mirror:-https://deb.debian.org/debian/}"
}
