package outbound

import (
	"net/netip"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDefaultBlocklistCoversTheLocalHostAndLeavesPrivateRanges(t *testing.T) {
	list, err := parseBlocklist(DefaultBlocklist)
	require.NoError(t, err)
	for address, blocked := range map[string]bool{
		DefaultBlocklist[0]: true, "127.8.8.8": true, "::1": true, "::1%lo": true, "0.0.0.0": true, "::": true,
		"::ffff:127.0.0.1": true, "10.96.0.10": false, "192.168.1.1": false,
	} {
		assert.Equal(t, blocked, list.checkAddresses([]netip.Addr{netip.MustParseAddr(address)}) != nil, address)
	}
}

func TestAllowlistWantsTheOriginAndWholeSegments(t *testing.T) {
	list, err := parseAllowlist([]string{"https://api.test/v1/", "http://open.test:8080"})
	require.NoError(t, err)
	for address, allowed := range map[string]bool{
		"https://api.test/v1": true, "https://API.test:443/v1/a?b": true, "http://open.test:8080": true, "http://open.test:8080/a": true,
		"https://api.test/v10": false, "http://api.test/v1": false, "https://api.test:444/v1": false, "http://open.test": false,
		"https://api.test/v1/../admin": false, "https://api.test/v1/%2e%2e/admin": false, "https://api.test/admin/../v1": false,
	} {
		target, err := url.Parse(address)
		require.NoError(t, err)
		assert.Equal(t, allowed, list.check(target) == nil, address)
	}
}

func TestMalformedEntriesAreRefused(t *testing.T) {
	for _, config := range []Config{
		{Blocklist: []string{"192.0.2.0/99"}}, {Blocklist: []string{"http://api.test"}}, {Blocklist: []string{"*.test"}},
		{Allowlist: []string{"api.test"}},
	} {
		_, err := New(config)
		require.ErrorContains(t, err, "list entry")
	}
}
