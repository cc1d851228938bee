package web

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"dlnode/internal/base/meter"
)

// page is the metrics of one scrape, as a prometheus.Collector.
type page []prometheus.Metric

func (page) Describe(chan<- *prometheus.Desc) {}

func (p page) Collect(out chan<- prometheus.Metric) {
	for _, m := range p {
		out <- m
	}
}

// A series adds one sample of a metric, with a value for each of its labels.
type series func(value float64, labels ...string)

// metric declares a counter if the name ends as one's must, and otherwise a gauge.
func (p *page) metric(name, help string, labels ...string) series {
	desc, kind := prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return func(value float64, labels ...string) {
		for i, text := range labels {
			labels[i] = escape(text)
		}
		*p = append(*p, prometheus.MustNewConstMetric(desc, kind, value, labels...))
	}
}

// escape makes any bytes printable UTF-8, and keeps different ones apart.
func escape(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

func (p *page) histogram(name, help string, c meter.Counts) {
	buckets := map[float64]uint64{}
	for _, bound := range meter.Bounds {
		buckets[bound.Seconds()] = uint64(c.UpTo(bound))
	}
	*p = append(*p, prometheus.MustNewConstHistogram(prometheus.NewDesc(name, help, nil, nil), uint64(c.Total()), c.Seconds, buckets))
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
