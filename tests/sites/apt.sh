#!/usr/bin/env bash
# Install those of these Debian packages that are missing, and let none start a service. Needs root.
#   apt.sh PACKAGE...
set -euo pipefail

# Another test may be installing, and would remove the policy in mid-install.
exec 9</etc/apt
flock 9
if [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]]; then
    exit 0
fi
if [[ ! -e /usr/sbin/policy-rc.d ]]; then
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
fi
give_up_at=$((SECONDS + 120))
until apt-get -qq update; do
    ((SECONDS < give_up_at))
    sleep 1
done
DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@" 9<&-
