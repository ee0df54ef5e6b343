package builtin

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

const maxImageLength = 1024

var (
	errNotImage = errors.New("not a valid image reference")

	// imageSyntax captures the path, the tag and the digest of a reference without its registry.
	imageSyntax = regexp.MustCompile(`^([a-z0-9]+(?:(?:[._/]|__|-+)[a-z0-9]+)*)(?::(\w[\w.-]{0,127}))?(?:@([A-Za-z][A-Za-z0-9+._-]*:[0-9a-fA-F]{32,}))?$`)
	hostSyntax  = regexp.MustCompile(`^(?:[A-Za-z0-9][\w.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?$`)
)

// Image is an image reference in the parts that a container runtime sees.
type Image struct {
	// Registry is empty if neither the reference nor the caller names one.
	Registry string
	// Path is the repository as written: "nginx" does not become "library/nginx".
	Path string
	// Name is the last segment of Path.
	Name string
	// Tag is "latest" if the reference has neither a tag nor a digest.
	Tag    string
	Digest string
}

// ParseImage splits a reference. One that names no registry gets defaultRegistry, which may be empty
// and may end in a path.
func ParseImage(reference, defaultRegistry string) (Image, error) {
	registry, rest, found := strings.Cut(reference, "/")
	if !found || !namesRegistry(registry) {
		var prefix string
		registry, prefix, _ = strings.Cut(defaultRegistry, "/")
		if rest = reference; prefix != "" {
			rest = prefix + "/" + reference
		}
	}
	if len(reference) > maxImageLength || registry != "" && !hostSyntax.MatchString(registry) {
		return Image{}, errNotImage
	}
	parts := imageSyntax.FindStringSubmatch(rest)
	if parts == nil {
		return Image{}, errNotImage
	}
	image := Image{Registry: registry, Path: parts[1], Tag: parts[2], Digest: parts[3]}
	image.Name = image.Path[strings.LastIndexByte(image.Path, '/')+1:]
	if image.Digest == "" {
		image.Tag = cmp.Or(image.Tag, name.DefaultTag)
	}
	return image, nil
}

func namesRegistry(segment string) bool {
	return strings.ContainsAny(segment, ".:") || segment == "localhost" || segment != strings.ToLower(segment)
}

// Repository is the registry, if there is one, and the path.
func (i Image) Repository() string {
	if i.Registry == "" {
		return i.Path
	}
	return i.Registry + "/" + i.Path
}

// String is the reference with its digest or, lacking one, its tag.
func (i Image) String() string {
	if i.Digest != "" {
		return i.Repository() + "@" + i.Digest
	}
	return i.Repository() + ":" + i.Tag
}

// ParseRegistryReference reads a reference as a registry client does, for which "nginx" is
// "index.docker.io/library/nginx:latest".
func ParseRegistryReference(reference string, options ...name.Option) (name.Reference, error) {
	if len(reference) > maxImageLength {
		return nil, errNotImage
	}
	parsed, err := name.ParseReference(reference, options...)
	if err != nil {
		return nil, errNotImage
	}
	return parsed, nil
}
