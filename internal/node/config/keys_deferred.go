package config

import (
	"math"
	"time"
)

var deferredKeys = []key{
	{
		name: "rejectTransactionMessage", byDefault: "false", help: "refuse half messages; open transactions can still end",
		value: boolean(func(c *Config, v bool) { c.Broker.Transactions.Reject = v }),
	},
	{
		name: "transactionTimeOut", byDefault: "6000", help: "the age from which a producer is asked about its half message",
		value: milliseconds(0, 72*anHour, func(c *Config, v time.Duration) { c.Broker.Transactions.Timeout = exactly(v) }),
	},
	{
		name: "transactionCheckInterval", byDefault: "60000", help: "the time between two rounds of such checks",
		value: milliseconds(1, 72*anHour, func(c *Config, v time.Duration) { c.Broker.Transactions.CheckInterval = v }),
	},
	{
		name: "transactionCheckMax", byDefault: "15", help: "the checks after which a half message is moved to TRANS_CHECK_MAX_TIME_TOPIC",
		value: number(1, math.MaxInt32, func(c *Config, v int) { c.Broker.Transactions.CheckMax = v }),
	},
	{
		name: "timerWheelEnable", byDefault: "true", help: "whether timed messages are taken; those that wait are delivered either way",
		value: boolean(func(c *Config, v bool) { c.Broker.Timers.Disabled = !v }),
	},
	{
		name: "timerMaxDelaySec", byDefault: "259200", help: "how far ahead a timed message may be",
		value: number(1, math.MaxInt32, func(c *Config, v int) { c.Broker.Timers.MaxDelay = time.Duration(v) * time.Second }).in("seconds"),
	},
}
