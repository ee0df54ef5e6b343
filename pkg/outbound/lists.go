package outbound

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
)

type blocklist struct {
	hosts  []string
	ranges []netip.Prefix
}

func parseBlocklist(entries []string) (blocklist, error) {
	var list blocklist
	for _, entry := range entries {
		entry = strings.TrimSpace(entry)
		if address, err := netip.ParseAddr(strings.Trim(entry, "[]")); err == nil {
			list.ranges = append(list.ranges, netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen()))
		} else if addresses, err := netip.ParsePrefix(entry); err == nil {
			list.ranges = append(list.ranges, addresses)
		} else if strings.ContainsAny(entry, "/:* ") {
			return blocklist{}, fmt.Errorf("the blocklist entry %q is not a host name, an address or a CIDR range", entry)
		} else if entry != "" {
			list.hosts = append(list.hosts, canonicalHost(entry))
		}
	}
	return list, nil
}

func canonicalHost(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }

func (b blocklist) checkHost(host string) error {
	if slices.Contains(b.hosts, canonicalHost(host)) {
		return fmt.Errorf("%w: %s is on the blocklist", ErrBlocked, host)
	}
	return nil
}

func (b blocklist) checkAddresses(addresses []netip.Addr) error {
	for _, address := range addresses {
		for _, reached := range reachedThrough(address) {
			if i := slices.IndexFunc(b.ranges, func(blocked netip.Prefix) bool { return blocked.Contains(reached) }); i >= 0 {
				return fmt.Errorf("%w: %s is on the blocklist as %s", ErrBlocked, address, b.ranges[i])
			}
		}
	}
	return nil
}

// reachedThrough lists the addresses that a connection to this one may end at. Systems take the
// unspecified address to mean the local host.
func reachedThrough(address netip.Addr) []netip.Addr {
	address = address.Unmap().WithZone("")
	if address.IsUnspecified() {
		return []netip.Addr{address, netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	return []netip.Addr{address}
}

type allowlist []*url.URL

func parseAllowlist(entries []string) (allowlist, error) {
	var list allowlist
	for _, entry := range entries {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		prefix, valid := parseHTTPURL(entry)
		if !valid {
			return nil, fmt.Errorf("the allowlist entry %q is not an http or https URL", entry)
		}
		list = append(list, prefix)
	}
	return list, nil
}

func parseHTTPURL(text string) (*url.URL, bool) {
	parsed, err := url.Parse(text)
	return parsed, err == nil && defaultPorts[parsed.Scheme] != "" && parsed.Hostname() != ""
}

// check wants the path under a prefix both as it is written and with its dot segments resolved,
// since servers differ in which of the two they go by.
func (a allowlist) check(target *url.URL) error {
	if len(a) == 0 || slices.ContainsFunc(a, func(prefix *url.URL) bool {
		folder := strings.TrimSuffix(prefix.Path, "/") + "/"
		return originOf(prefix) == originOf(target) &&
			strings.HasPrefix(target.Path+"/", folder) && strings.HasPrefix(path.Clean("/"+target.Path)+"/", folder)
	}) {
		return nil
	}
	return fmt.Errorf("%w: the allowlist does not cover this URL of %s", ErrBlocked, target.Host)
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// originOf is the scheme, the host and the port, in one spelling.
func originOf(u *url.URL) string {
	return u.Scheme + "://" + net.JoinHostPort(canonicalHost(u.Hostname()), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}
