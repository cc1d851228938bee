package main

import (
	"os"
	"strings"
	"time"
	_ "time/tzdata" // so that TZ works without /usr/share/zoneinfo, as in the image

	"github.com/hashicorp/go-hclog"
)

// warnOfUnknownZone tells the operator if Go has replaced the zone in TZ by UTC, which it does silently.
func warnOfUnknownZone(log hclog.Logger) {
	if zone := strings.TrimPrefix(os.Getenv("TZ"), ":"); zone != "" && zone != "UTC" && time.Local.String() == "UTC" {
		log.Warn("TZ names no known time zone, so deleteWhen and this log use UTC; give a name such as Asia/Shanghai", "TZ", hclog.Quote(zone))
	}
}
