package console

import (
	"net/http"
	"strconv"
	"strings"

	"dlnode/internal/base/schema"
	"dlnode/store"
)

const pageSize = 50

// A page is a part of a list.
type page[T any] struct {
	Rows  []T `json:"rows"`
	Start int `json:"start"`
	Total int `json:"total"`
	Size  int `json:"size"`
}

// pageOf returns the page that has the row at start, or the last one if the list has shrunk.
func pageOf[T any](all []T, start string) page[T] {
	first, _ := strconv.Atoi(start) // the first page will do for what is no number
	first = max(min(first, len(all)-1), 0) / pageSize * pageSize
	return page[T]{append([]T{}, all[first:min(first+pageSize, len(all))]...), first, len(all), pageSize}
}

// describe turns a page of names into one of rows.
func describe[T any](names page[string], row func(name string) (T, error)) (page[T], error) {
	p := page[T]{[]T{}, names.Start, names.Total, names.Size}
	for _, name := range names.Rows {
		r, err := row(name)
		if err != nil {
			return p, err
		}
		p.Rows = append(p.Rows, r)
	}
	return p, nil
}

// matches holds a name to the filter of a list.
func (c *call) matches(name string) bool {
	return strings.Contains(strings.ToLower(name), strings.ToLower(strings.TrimSpace(c.query.Get("q"))))
}

// number reads a parameter that is optional, and not negative.
func (c *call) number(name string, absent int64) (int64, error) {
	text := c.query.Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseUint(text, 10, 53)
	if err != nil {
		return 0, refuse(http.StatusBadRequest, "%s is %.40q: want a whole number, 0 or more", name, text)
	}
	return int64(n), nil
}

func badInput(err error) error {
	if err == nil {
		return nil
	}
	return refuse(http.StatusBadRequest, "%v", err)
}

func (c *call) topicName(parameter string) (string, error) {
	name := c.query.Get(parameter)
	return name, badInput(store.CheckTopic(name))
}

func (c *call) groupName(parameter string) (string, error) {
	name := c.query.Get(parameter)
	return name, badInput(schema.CheckGroupName(name))
}
