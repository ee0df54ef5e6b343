package report

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	recordutil "k8s.io/client-go/tools/record/util"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/world"
)

// Kyverno's names for the senders of events.
const (
	generateSource = "kyverno-generate"
	mutateSource   = "kyverno-mutate"
	cleanupSource  = "kyverno-cleanup"

	noAction = "None"
	// maxNote is the API server's limit, in bytes.
	maxNote = 1024
)

var events = world.Resource{Group: eventsv1.GroupName, Version: "v1", Plural: "events", Kind: "Event", Namespaced: true}

type event struct {
	source, kind, reason, action, note string

	regarding corev1.ObjectReference
	related   *corev1.ObjectReference
}

var hostname = sync.OnceValue(func() string {
	name, _ := os.Hostname() // Without one, the instance is just the source.
	return name
})

func referenceTo(p *catalog.Policy) corev1.ObjectReference {
	return *referenceToObject(p.Kind.GVK(), &p.Meta)
}

func referenceToObject(kind schema.GroupVersionKind, object metav1.Object) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
	}
}

func cut(text string) string {
	if len(text) <= maxNote {
		return text
	}
	return strings.ToValidUTF8(text[:maxNote-3], "") + "..."
}

func (r *Reporter) success(e event) {
	if r.config.Settings.Current().WantsSuccess(e.action) {
		e.kind, e.reason = corev1.EventTypeNormal, "PolicyApplied"
		r.send(e)
	}
}

func (r *Reporter) send(e event) {
	if slices.Contains(r.config.OmitEvents, e.reason) {
		return
	}
	now := time.Now()
	name := recordutil.GenerateEventName(e.regarding.Name, now.UnixNano())
	r.events.add(e.kind == corev1.EventTypeWarning, func(ctx context.Context) error {
		namespace := cmp.Or(e.regarding.Namespace, metav1.NamespaceDefault)
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&eventsv1.Event{
			APIVersion: eventsv1.SchemeGroupVersion.String(), Kind: "Event",
			Namespace: namespace, Name: name,
			EventTime: metav1.NewMicroTime(now), ReportingController: e.source, ReportingInstance: fmt.Sprintf("%s-%s", e.source, hostname()),
			Type: e.kind, Reason: e.reason, Action: e.action, Regarding: e.regarding, Related: e.related, Note: cut(e.note),
		})
		if err != nil {
			return err
		}
		_, err = r.config.Client.Bookkeep(ctx, cluster.Create, events, &unstructured.Unstructured{Object: fields})
		return err
	})
}
