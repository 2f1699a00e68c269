#!/bin/sh
# Usage: tidy_ptx.sh FROM TO
# clang lists a module's variables in an order that varies from run to run, so this sorts them. It also drops comments.
set -eu
variable='^(\.[a-z]+ )?\.(shared|const|global) .*;$'
without_comments() { sed -e 's|[[:space:]]*//.*||' -e '/^$/d' "$1"; }
{
    sed '/^\.address_size/q' "$1"
    without_comments "$1" | grep -E "$variable" | LC_ALL=C sort
    without_comments "$1" | sed '1,/^\.address_size/d' | grep -vE "$variable"
} >"$2"
