// Package manifest reads policies from files as kubectl would, and says where one is mistyped.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// extensions are those of the files that are read from a directory.
var extensions = []string{".yaml", ".yml", ".json"}

// Options say how to read.
type Options struct {
	Stdin io.Reader
	// Recursive goes into the directories within a directory.
	Recursive bool
	// Namespace goes to the namespaced policies that name none. If it is Explicit, they may name no other.
	Namespace string
	Explicit  bool
}

// Policy is a policy or an exception, as it would be stored.
type Policy struct {
	Kind   api.Kind
	Object *unstructured.Unstructured
	// Place is its file and, in YAML, its line.
	Place string
}

func (p Policy) String() string {
	return p.Kind.Name + " " + strings.TrimPrefix(p.Object.GetNamespace()+"/"+p.Object.GetName(), "/")
}

// Set is what the files hold.
type Set struct {
	Policies []Policy
	// Skipped has a note for each document that is no background policy.
	Skipped []string
}

type reader struct {
	Options
	Set
	// places has where each policy was found.
	places map[string]string
	faults []error
}

// Read reads files, directories and Stdin. Its error has a line for each fault in any of them.
func Read(paths []string, options Options) (Set, error) {
	r := &reader{Options: options, places: map[string]string{}}
	for _, path := range paths {
		r.readPath(path)
	}
	if len(r.faults) == 0 && len(r.Policies) == 0 {
		return Set{}, errors.New(strings.Join(append([]string{"found no policy in " + strings.Join(paths, ", ")}, r.Skipped...), "\n"))
	}
	return r.Set, errors.Join(r.faults...)
}

func (r *reader) readPath(root string) {
	if root == Stdin {
		r.readStream("standard input", r.Stdin)
		return
	}
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		r.readFile(root)
		return
	}
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == ".":
			return err
		case strings.HasPrefix(entry.Name(), "."): // Such as .git, and the ._ files of macOS.
		case entry.IsDir() && r.Recursive:
			return nil
		case entry.IsDir():
			r.Skipped = append(r.Skipped, filepath.Join(root, path)+": skipped a directory; --recursive reads it")
		case slices.Contains(extensions, strings.ToLower(filepath.Ext(path))):
			r.readFile(filepath.Join(root, path))
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		r.faults = append(r.faults, fmt.Errorf("%s: %w", root, err))
	}
}

func (r *reader) readFile(path string) {
	file, err := os.Open(path)
	if err != nil {
		r.faults = append(r.faults, err)
		return
	}
	defer file.Close()
	r.readStream(path, file)
}

func (r *reader) readStream(name string, stream io.Reader) {
	if err := split(name, stream, r.take); err != nil {
		r.faults = append(r.faults, fmt.Errorf("%s: %w", name, err))
	}
}

// take sorts one document into the policies, the skipped or the faults.
func (r *reader) take(d document) {
	fields, _ := d.value.(map[string]any)
	object := &unstructured.Unstructured{Object: fields}
	items, isList := d.value.([]any)
	prefix := ""
	if strings.HasSuffix(object.GetKind(), "List") {
		items, isList = fields["items"].([]any)
		prefix = "items"
	}
	if isList {
		for i, item := range items {
			r.take(document{file: d.file, value: item, node: find(d.node, fmt.Sprintf("%s[%d]", prefix, i))})
		}
		return
	}
	kind, known, err := recognize(object)
	switch {
	case d.value == nil:
	case err != nil:
		r.faults = append(r.faults, fmt.Errorf("%s: %w", d.place(""), err))
	case known:
		r.admit(d, kind, object)
	case object.GetKind() == "":
		r.Skipped = append(r.Skipped, d.place("")+": skipped a document that has no kind")
	default:
		r.Skipped = append(r.Skipped, fmt.Sprintf("%s: skipped %s, which is not a background policy", d.place(""), strings.TrimSpace(object.GetKind()+" "+object.GetName())))
	}
}

func (r *reader) admit(d document, kind policyKind, object *unstructured.Unstructured) {
	delete(object.Object, "status")
	faults := kind.check(object)
	switch namespace := object.GetNamespace(); {
	case !kind.Namespaced:
		object.SetNamespace("")
	case namespace == "":
		object.SetNamespace(r.Namespace)
	case r.Explicit && namespace != r.Namespace:
		faults = append(faults, fault{"metadata.namespace", fmt.Sprintf("%q is not the namespace that --namespace gives, %q", namespace, r.Namespace)})
	}
	object.SetAPIVersion(kind.GVK().GroupVersion().String())
	policy := Policy{Kind: kind.Kind, Object: object, Place: d.place("")}
	for _, f := range faults {
		r.faults = append(r.faults, fmt.Errorf("%s: %s: %s: %s", d.place(f.path), strings.TrimSpace(policy.String()), f.path, f.cause))
	}
	key := kind.Group + " " + policy.String()
	if first, found := r.places[key]; found {
		r.faults = append(r.faults, fmt.Errorf("%s: %s is given twice; the first is at %s", policy.Place, policy, first))
		return
	}
	r.places[key] = policy.Place
	r.Policies = append(r.Policies, policy)
}
