package outbound_test

import (
	"encoding/base64"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/outbound"
	"github.com/understudy/understudy/pkg/world"
)

// serveRegistry starts images.test, which wants the password if there is one, and returns how to push.
func serveRegistry(t *testing.T, n *network, password string) func(path string, artifact remote.Taggable) {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	n.serve("images.test", "192.0.2.1", func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="images"`)
			http.Error(w, "refused "+given, http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	})
	backDoor := httptest.NewServer(store)
	t.Cleanup(backDoor.Close)
	return func(path string, artifact remote.Taggable) {
		reference, err := name.ParseReference(backDoor.Listener.Addr().String() + "/" + path)
		require.NoError(t, err)
		require.NoError(t, remote.Push(reference, artifact, remote.WithTransport(backDoor.Client().Transport)))
	}
}

func imageOf(t *testing.T, user string) v1.Image {
	image, err := mutate.Config(empty.Image, v1.Config{User: user})
	require.NoError(t, err)
	return image
}

func userOf(image *world.Image) string {
	user, _, _ := unstructured.NestedString(image.Config.(map[string]any), "config", "User")
	return user
}

func TestImageDescribesATagAndADigest(t *testing.T) {
	n, pushed := newNetwork(t), imageOf(t, "app")
	serveRegistry(t, n, "")("team/app:v1", pushed)
	digest, err := pushed.Digest()
	require.NoError(t, err)
	client := n.client(outbound.Config{AllowInsecureRegistry: true})

	image, err := client.Image(t.Context(), world.ImageRequest{Reference: "team/app:v1"}, nil, "images.test")
	require.NoError(t, err)
	assert.Equal(t, "app", userOf(image))
	assert.Contains(t, image.Manifest, "layers")
	image.Manifest, image.Config = nil, nil
	assert.Equal(t, &world.Image{
		Reference: "team/app:v1", Resolved: "images.test/team/app@" + digest.String(), Registry: "images.test",
		Repository: "team/app", Identifier: "v1", Tag: "v1", Digest: digest.String(),
	}, image)

	pinned, err := client.Image(t.Context(), world.ImageRequest{Reference: image.Resolved}, nil, "docker.io")
	require.NoError(t, err)
	assert.Equal(t, digest.String(), pinned.Identifier)
	assert.Empty(t, pinned.Tag)
}

func TestImageChoosesFromAnIndex(t *testing.T) {
	n := newNetwork(t)
	push := serveRegistry(t, n, "")
	for want, architectures := range map[string][]string{"amd64": {"arm64", "amd64"}, "arm64": {"arm64", "s390x"}} {
		var index v1.ImageIndex = empty.Index
		for _, architecture := range architectures {
			index = mutate.AppendManifests(index, mutate.IndexAddendum{
				Add: imageOf(t, architecture), Platform: &v1.Platform{OS: "linux", Architecture: architecture},
			})
		}
		push("app:latest", index)
		image, err := n.client(outbound.Config{}).Image(t.Context(), world.ImageRequest{Reference: "images.test/app", AllowInsecure: true}, nil, "")
		require.NoError(t, err)
		assert.Equal(t, want, userOf(image))
		assert.Contains(t, image.Index, "manifests")
	}
}

func TestImageUsesTheMostSpecificLogin(t *testing.T) {
	n := newNetwork(t)
	serveRegistry(t, n, "right")("team/app:v1", imageOf(t, "app"))
	client := n.client(outbound.Config{AllowInsecureRegistry: true})
	read := func(key, config string) error {
		config = strings.NewReplacer("GOOD", `{"username":"u","password":"right"}`, "BAD", `{"username":"u","password":"marker"}`).Replace(config)
		secret := &unstructured.Unstructured{Object: map[string]any{"data": map[string]any{key: base64.StdEncoding.EncodeToString([]byte(config))}}}
		_, err := client.Image(t.Context(), world.ImageRequest{Reference: "images.test/team/app:v1"}, []*unstructured.Unstructured{secret}, "")
		return err
	}
	for _, logins := range []string{
		`{"images.test":GOOD}`, `{"https://images.test/v1/":GOOD}`, `{"*.test":GOOD}`, `{"*.test":BAD,"images.test":GOOD}`,
		`{"images.test":BAD,"images.test/team":GOOD,"images.test/team/ap":BAD}`,
	} {
		require.NoError(t, read(".dockerconfigjson", `{"auths":`+logins+`}`), logins)
		require.NoError(t, read(".dockercfg", logins), logins)
	}
	for _, logins := range []string{`{"other.test":GOOD}`, `{"images.test:5000":GOOD}`, `{"*":GOOD}`, `{"images.test":BAD}`} {
		require.EqualError(t, read(".dockercfg", logins), "reading an image from images.test: the registry answered 401 Unauthorized", logins)
	}
	require.ErrorContains(t, read(".dockerconfigjson", "{"), "holds no valid")
}

func TestImageRefusals(t *testing.T) {
	n := newNetwork(t)
	push := serveRegistry(t, n, "")
	push("app:v1", imageOf(t, "app"))
	push("app:huge", imageOf(t, strings.Repeat("u", builtin.MaxDocumentSize)))
	read := func(config outbound.Config, reference string) error {
		_, err := n.client(config).Image(t.Context(), world.ImageRequest{Reference: reference}, nil, "images.test")
		return err
	}
	insecure := outbound.Config{AllowInsecureRegistry: true}

	require.ErrorIs(t, read(outbound.Config{AllowInsecureRegistry: true, Blocklist: []string{"192.0.2.0/24"}}, "app:v1"), outbound.ErrBlocked)
	assert.Empty(t, n.dials())
	require.ErrorContains(t, read(outbound.Config{}, "app:v1"), "nothing listens on 192.0.2.1:443")
	require.ErrorContains(t, read(insecure, "app:v2"), "404")
	require.ErrorIs(t, read(insecure, "app:huge"), outbound.ErrTooLarge)
	require.EqualError(t, read(insecure, "not an image"), "not a valid image reference")
}
