package store

import "dlnode/internal/base/record"

// Select is the filtering of Get, for a run of one queue's records that another replica has read.
func Select(records Records, f Filter) (res GetResult, err error) {
	for len(records) > 0 {
		r, rest, err := record.Parse(records)
		if err == nil {
			err = r.CheckBody()
		}
		if err != nil {
			return GetResult{}, err
		}
		if f.accepts(r) {
			res.Records, res.Count = append(res.Records, r...), res.Count+1
		}
		records, res.NextOffset = rest, r.QueueOffset()+1
	}
	if res.Count == 0 {
		res.Status = NoMatchedMessage
	}
	return res, nil
}
