package disk

// prefetch has the processor start to load b into its cache. It cannot fault.
//
//go:noescape
func prefetch(b []byte)
