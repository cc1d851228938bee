package console

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// policy allows the page's own files and requests, and no way to turn text into markup or script.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard keeps other sites from framing the console, reading it or acting through it.
func guard(o Options, next http.Handler) http.Handler {
	next = OnOwnHosts(o.Broker.Options().Rules != nil, o.Hosts, http.NewCrossOriginProtection().Handler(next))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// OnOwnHosts refuses a site that has pointed its name at this node. With access control there is no need: it has no keys.
func OnOwnHosts(hasACL bool, hosts []string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host := (&url.URL{Host: r.Host}).Hostname(); !hasACL && !isOwnHost(host, hosts) {
			http.Error(w, fmt.Sprintf("This node has no ACL, so it answers no browser under the name %.255q, which could be another site's. "+
				"Use the node's IP address, or add the name to httpAllowedHosts.", host), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// isOwnHost reports whether a host is one that no stranger's DNS can point at this node.
func isOwnHost(host string, listed []string) bool {
	_, err := netip.ParseAddr(host)
	is := func(name string) bool { return strings.EqualFold(name, host) }
	return err == nil || is("localhost") || slices.ContainsFunc(listed, is)
}
