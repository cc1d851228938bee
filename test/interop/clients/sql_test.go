package clients_test

import (
	"fmt"
	"strings"
)

// sqlMessages are named by their bodies.
var sqlMessages = []message{
	{Body: "a", Properties: properties{"n": "1", "price": "9.5", "city": "Oslo", "vip": "true", "TAGS": "red"}},
	{Body: "b", Properties: properties{"n": "5", "price": "10", "city": "Bergen", "vip": "false", "TAGS": "blue"}},
	{Body: "c", Properties: properties{"n": "10", "price": "1e2", "city": "it's", "vip": "TRUE"}},
	{Body: "d", Properties: properties{"n": "-3", "city": "杭州", "big": "5000000000"}},
	{Body: "e", Properties: properties{"n": "many", "price": "free", "city": "oslo", "vip": "1"}},
	{Body: "f", Properties: properties{"n": "5.0", "_x$": "05"}},
	{Body: "g"},
}

type sqlCase struct{ expression, matches string }

var sqlCases = []sqlCase{
	{"n = 5", "b"},
	{"n <> 5", "acd"},
	{"n > 1", "bc"},
	{"n >= 1 and n < 10", "ab"},
	{"n <= -3", "d"},
	{"5 < n", "c"},
	{"n = 5.0", "bf"},
	{"n = '5'", "b"},
	{"n BETWEEN 1 AND 5", "ab"},
	{"n NOT BETWEEN 1 AND 5", "cd"},
	{"price > 9.9", "bc"},
	{"price >= 10", "b"},
	{"price = 1e2", "c"},
	{"price > n", "abc"}, // as text,
	{"big > 4000000000", "d"},
	{"big = 5000000000L", "d"},
	{"big > 1", ""},
	{"_x$ = 5", "f"},
	{"city = 'Oslo'", "a"},
	{"city <> 'Oslo'", "bcde"},
	{"city = 'it''s'", "c"},
	{"city = '杭州'", "d"},
	{"city IN ('Oslo', 'Bergen')", "ab"},
	{"city not in ('Oslo', 'Bergen')", "cde"},
	{"city IS NULL", "fg"},
	{"price is not null", "abce"},
	{"vip = TRUE", "ac"},
	{"vip = false", "be"},
	{"vip", ""},
	{"TAGS = 'red' OR TAGS = 'blue'", "ab"},
	{"NOT (n = 5)", "acd"},
	{"NOT (missing = 1)", ""},
	{"missing = 1 OR n = 1", "a"},
	{"NOT (missing = 1 AND n = 1)", "bcd"},
	{"n > 0 OR city = 'oslo'", "abc"},
	{"city = 'oslo' OR n > 0", "abce"},
	{"n = 1 OR n = 5 AND city = 'Oslo'", "a"},
	{"(n = 1 OR n = 5) AND city = 'Bergen'", "b"},
	{"TRUE", "abcdefg"},
	{"1 = 2", ""},
}

var sqlTextCases = []sqlCase{
	{"city CONTAINS 'sl'", "ae"},
	{"city NOT CONTAINS 'sl'", "bcd"},
	{"city STARTSWITH 'O'", "a"},
	{"city NOT STARTSWITH 'O'", "bcde"},
	{"city endswith 'en'", "b"},
	{"city NOT ENDSWITH 'lo'", "bcd"},
	{"NOT (missing CONTAINS 'a')", "abcdefg"},
}

func (c *cell) storeSQLMessages() {
	c.createTopic(1)
	p := c.producer()
	for _, m := range sqlMessages {
		c.send(p, "sync", m)
	}
	c.stored("g")
}

// sqlPuller stores the messages, and waits until a heartbeat's answer has shown a new puller that the broker knows SQL92.
func (c *cell) sqlPuller() *client {
	c.storeSQLMessages()
	puller := c.start("puller", command{})
	await(c, func() error {
		_, err := puller.do("pull", command{SQL: true, Expression: "TRUE"})
		return err
	})
	return puller
}

func sqlTable(cases []sqlCase) func(*cell) {
	return func(c *cell) {
		puller := c.sqlPuller()
		for _, test := range cases {
			found, err := puller.do("pull", command{SQL: true, Expression: test.expression})
			if err != nil {
				c.Errorf("%s: %v", test.expression, err)
			}
			equal(c, test.expression, strings.Join(bodies(found), ""), test.matches)
		}
	}
}

// sqlPush has the expression come in a heartbeat, not in each pull.
func sqlPush(c *cell) {
	c.storeSQLMessages()
	in := c.start("push", command{SQL: true, Expression: "n BETWEEN 1 AND 10 AND city <> 'Bergen'"})
	c.awaitProgress(int64(len(sqlMessages)))
	c.receiveOnly(in, "a", "c")
}

// sqlChecked has a push consumer ask the broker about its expression, as Java's does at start.
func sqlChecked(c *cell) {
	c.createTopic(1)
	for _, expression := range []string{"city > 'A'", "n = NULL", "n BETWEEN 5 AND 1", "n IN (1, 5)", "(n = 1"} {
		_, err := c.tryStart("push", command{SQL: true, Expression: expression, Group: fmt.Sprint(c.group, "-", serial.Add(1))})
		c.refused(expression, err, 23)
	}
}

// sqlUnchecked pulls with bad expressions. The matches are the Java broker's.
func sqlUnchecked(c *cell) {
	puller := c.sqlPuller()
	for _, test := range []sqlCase{{"n != 5", "abcdefg"}, {"(n = 1", "abcdefg"}, {"n + 1 = 2", ""}, {"city LIKE 'O%'", ""}} {
		found, err := puller.do("pull", command{SQL: true, Expression: test.expression})
		if !c.departs {
			check(c, err)
			equal(c, test.expression, strings.Join(bodies(found), ""), test.matches)
		} else if err == nil || !strings.Contains(err.Error(), ": 23") {
			c.Errorf("%s: got %q and %v, want code 23", test.expression, bodies(found), err)
		}
	}
}
