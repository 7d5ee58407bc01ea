<!-- Spark fetches `spark.jars.packages` with Ivy. This keeps it to Maven Central. -->
<ivysettings>
  <settings defaultResolver="central"/>
  <resolvers>
    <ibiblio name="central" m2compatible="true"/>
  </resolvers>
</ivysettings>
