package config

import (
	"strconv"
	"time"
)

var consumeKeys = []key{
	{
		name: "enablePropertyFilter", byDefault: "false", help: "whether consumers may subscribe with SQL92",
		value: boolean(func(c *Config, v bool) { c.Broker.PropertyFilter = v }),
	},
	{
		name: "filterSupportRetry", byDefault: "false", help: "hold a retry to the group's present SQL92 subscription to the topic that it came from",
		value: boolean(func(c *Config, v bool) { c.Broker.FilterRetries = v }),
		needs: only(&condition{"with enablePropertyFilter=true", func(c *Config) bool { return c.Broker.PropertyFilter }}),
	},
	{
		name: "storeReplyMessageEnable", byDefault: "true", help: "whether a reply is stored, after it has been delivered",
		value: boolean(func(c *Config, v bool) { c.Broker.DropReplies = !v }),
	},
	{
		name: "rocketmq.broker.rebalance.lockMaxLiveTime", byDefault: "60000",
		help: "how long a queue lock lasts unless it is renewed; the same on every node. In RocketMQ it is a system property",
		value: milliseconds(1000, anHour, func(c *Config, v time.Duration) { c.Broker.LockLife = v }).remarking(func(s string) string {
			if ms, _ := strconv.Atoi(s); ms <= 30_000 {
				return "stock consumers trust a lock for 30 s, so two of them could consume one queue at once"
			}
			return ""
		}),
	},
}
