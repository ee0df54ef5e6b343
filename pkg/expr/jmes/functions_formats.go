package jmes

import (
	"context"
	"encoding/base64"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/blang/semver/v4"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/world"
)

var formatFunctions = map[string]*function{
	"base64_decode":   decoder(base64Decode),
	"base64_encode":   ofString(func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }),
	"image_normalize": takes(imageNormalize, stringKind),
	"is_external_url": takes(isExternalURL, stringKind),
	"md5":             ofString(builtin.MD5),
	"parse_json":      decoder(builtin.ParseJSON),
	"parse_yaml":      decoder(builtin.ParseYAML),
	"semver_compare":  takes(semverCompare, stringKind, stringKind),
	"sha1":            ofString(builtin.SHA1),
	"sha256":          ofString(builtin.SHA256),
	"x509_decode":     decoder(func(s string) (any, error) { return builtin.DecodeX509(s) }),
}

func decoder(decode func(string) (any, error)) *function {
	return takes(func(_ *evaluation, a arguments) (any, error) { return decode(a.text(0)) }, stringKind)
}

func base64Decode(s string) (any, error) {
	decoded, err := base64.StdEncoding.DecodeString(s)
	if err != nil {
		return nil, errors.New("the string is not base64")
	}
	return string(decoded), nil
}

func semverCompare(_ *evaluation, a arguments) (any, error) {
	inRange, err := semver.ParseRange(a.text(1))
	if err != nil {
		return nil, errors.New("argument 2 is not a range of versions")
	}
	// A version that cannot be read counts as 0.0.0.
	version, _ := semver.Parse(a.text(0))
	return inRange(version), nil
}

// ParseImage reads an image reference under the controller's registry settings.
func ParseImage(reference string, settings world.Settings) (builtin.Image, error) {
	if !settings.DefaultRegistryMutation {
		return builtin.ParseImage(reference, "")
	}
	return builtin.ParseImage(reference, settings.DefaultRegistry)
}

func imageNormalize(e *evaluation, a arguments) (any, error) {
	image, err := ParseImage(a.text(0), e.world.Settings())
	return image.String(), err
}

// Resolver looks host names up for is_external_url. A world.Reader that implements it takes the place
// of the system's resolver.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

const lookupTimeout = 10 * time.Second

func isExternalURL(e *evaluation, a arguments) (any, error) {
	parsed, err := url.Parse(a.text(0))
	if err != nil || parsed.Hostname() == "" {
		return nil, errors.New("the string is not a URL with a host")
	}
	internal := func(address netip.Addr) bool { return address.Unmap().IsLoopback() || address.Unmap().IsPrivate() }
	if address, err := netip.ParseAddr(parsed.Hostname()); err == nil {
		return !internal(address), nil
	}
	resolver, ok := e.world.(Resolver)
	if !ok {
		resolver = net.DefaultResolver
	}
	ctx, cancel := context.WithTimeout(e.ctx, lookupTimeout)
	defer cancel()
	addresses, err := resolver.LookupNetIP(ctx, "ip", parsed.Hostname())
	if err != nil {
		return nil, &LoadError{errors.New("the host's name could not be resolved")}
	}
	return !slices.ContainsFunc(addresses, internal), nil
}
