package outbound

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/world"
)

// Image reads an image's manifest and configuration, each of at most builtin.MaxDocumentSize. Of an
// index it reads the linux/amd64 image or, lacking that, the first.
func (c *Client) Image(ctx context.Context, request world.ImageRequest, pullSecrets []*unstructured.Unstructured, defaultRegistry string) (*world.Image, error) {
	reference, err := c.parseReference(request, defaultRegistry)
	if err != nil {
		return nil, err
	}
	credentials, err := keychainOf(pullSecrets, request.Providers)
	if err != nil {
		return nil, err
	}
	next, err := c.transport("")
	if err != nil {
		return nil, err
	}
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	image := &world.Image{Reference: request.Reference}
	// The caller retries, with a backoff that does not hold a worker.
	err = readImage(image, reference, remote.WithContext(ctx), remote.WithAuthFromKeychain(credentials),
		remote.WithTransport(guard{client: c, next: next, maxBytes: builtin.MaxDocumentSize}),
		remote.WithRetryPredicate(func(error) bool { return false }), remote.WithRetryStatusCodes(http.StatusRequestTimeout))
	if err != nil {
		return nil, fmt.Errorf("reading an image from %s: %w", reference.Context().RegistryStr(), registryCause(ctx, err))
	}
	return image, nil
}

func (c *Client) parseReference(request world.ImageRequest, defaultRegistry string) (name.Reference, error) {
	var options []name.Option
	if request.AllowInsecure || c.config.AllowInsecureRegistry {
		options = append(options, name.Insecure)
	}
	parts, err := builtin.ParseImage(request.Reference, defaultRegistry)
	if err != nil {
		return nil, err
	}
	return builtin.ParseRegistryReference(parts.String(), options...)
}

func readImage(image *world.Image, reference name.Reference, options ...remote.Option) error {
	descriptor, err := remote.Get(reference, options...)
	if err != nil {
		return err
	}
	repository := reference.Context()
	image.Registry, image.Repository, image.Identifier = repository.RegistryStr(), repository.RepositoryStr(), reference.Identifier()
	image.Digest = descriptor.Digest.String()
	image.Resolved = repository.Name() + "@" + image.Digest
	if tag, tagged := reference.(name.Tag); tagged {
		image.Tag = tag.TagStr()
	}
	if descriptor.MediaType.IsIndex() {
		if image.Index, err = builtin.ParseJSON(string(descriptor.Manifest)); err != nil {
			return fmt.Errorf("the index: %w", err)
		}
	}
	chosen, err := chooseImage(descriptor)
	if err != nil {
		return err
	}
	if image.Manifest, err = readJSON(chosen.RawManifest); err != nil {
		return fmt.Errorf("the manifest: %w", err)
	}
	if image.Config, err = readJSON(chosen.RawConfigFile); err != nil {
		return fmt.Errorf("the configuration: %w", err)
	}
	return nil
}

func chooseImage(descriptor *remote.Descriptor) (v1.Image, error) {
	if !descriptor.MediaType.IsIndex() {
		return descriptor.Image()
	}
	index, err := descriptor.ImageIndex()
	if err != nil {
		return nil, err
	}
	listing, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	if len(listing.Manifests) == 0 {
		return nil, errors.New("the index lists no image")
	}
	for _, entry := range listing.Manifests {
		if entry.Platform != nil && entry.Platform.Satisfies(v1.Platform{OS: "linux", Architecture: "amd64"}) {
			return index.Image(entry.Digest)
		}
	}
	return index.Image(listing.Manifests[0].Digest)
}

func readJSON(read func() ([]byte, error)) (any, error) {
	text, err := read()
	if err != nil {
		return nil, err
	}
	return builtin.ParseJSON(string(text))
}

// registryCause keeps only the status of a refusal, whose text is the server's to choose.
func registryCause(ctx context.Context, err error) error {
	if refusal, found := errors.AsType[*transport.Error](err); found {
		return fmt.Errorf("the registry answered %d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
	}
	return causeOf(ctx, err)
}
