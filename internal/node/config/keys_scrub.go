package config

import (
	"math"
	"time"
)

var withScrub = only(&condition{"with scrubEnable=true", func(c *Config) bool { return !c.Store.Scrub.Disabled }})

var scrubKeys = []key{
	{
		name: "scrubEnable", byDefault: "true", help: "read every file in the background, and repair what is damaged; reads are checked either way",
		value: boolean(func(c *Config, v bool) { c.Store.Scrub.Disabled = !v }),
	},
	{
		name: "scrubBytesPerSecond", byDefault: "67108864", help: "how fast the scrub reads; it then rests nine times as long",
		value: number(1<<20, math.MaxInt32, func(c *Config, v int) { c.Store.Scrub.BytesPerSecond = int64(v) }).in("bytes"), needs: withScrub,
	},
	{
		name: "scrubInterval", byDefault: "3000", help: "the shortest rest between two rounds of the scrub",
		value: milliseconds(1, aDay, func(c *Config, v time.Duration) { c.Store.Scrub.Interval = v }), needs: withScrub,
	},
}
