"""From a pass along a rope to indications, wire counts, criteria and change. Nothing here touches a file."""
