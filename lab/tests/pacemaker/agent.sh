#!/bin/sh
# A resource agent that records each start and stop, in a file that all guests share.
case $1 in
start) : > /run/witness ;;
stop) rm -f /run/witness ;;
monitor) [ -e /run/witness ] && exit 0 || exit 7 ;;
meta-data) exec echo '<resource-agent name="witness"><version>1.1</version></resource-agent>' ;;
*) exit 3 ;;
esac
echo "$1 $(uname -n)" >> @LOG@
