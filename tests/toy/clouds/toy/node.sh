# shellcheck shell=bash
# A toy node needs no step of its own.
